"""Changes any resource of any project before it is declared. docs/customising.md explains it."""

from gpuyard.customising import Resource


def customise(resource: Resource) -> None:
    """For example:

    if resource.type == "aws:ec2/instance:Instance" and resource.environment == "prod":
        resource.inputs["disable_api_termination"] = True
    """
