"""Batch: service-linked roles, updates in place, and the settings that moto doesn't give back."""

import json
from typing import Any

from moto.batch.exceptions import ClientException
from moto.batch.models import BatchBackend, ComputeEnvironment, JobDefinition, JobQueue
from moto.batch.responses import BatchResponse

from yard_sandbox.aws import runs  # noqa: F401 (it patches moto)
from yard_sandbox.aws.patches import Method, around


def _remember(model: Any, request: Any, *names: str) -> None:
    given = json.loads(request.body)
    model.remembered = _remembered(model) | {name: given[name] for name in names if name in given}


def _remembered(model: Any) -> dict[str, Any]:
    return getattr(model, "remembered", {})


@around(BatchBackend)
def _validate_compute_resources(self: Any, original: Method, resources: dict[str, Any]) -> None:
    """Also accepts security groups that come from the launch template."""
    groups = resources.get("securityGroupIds", [])
    if not groups and (chosen := resources.get("launchTemplate")):
        template = self.ec2_backend._get_template_from_args({key[0].upper() + key[1:]: chosen[key] for key in chosen})
        cards = template.data.get("NetworkInterfaces") or []
        groups = template.data.get("SecurityGroupIds") or [group for card in cards for group in card.get("Groups", [])]
    original(resources | {"securityGroupIds": groups})


@around(BatchResponse)
def create_compute_environment(self: Any, original: Method) -> Any:
    given, backend = json.loads(self.body), self.batch_backend
    if given.get("serviceRole") or given.get("type") != "MANAGED":
        return original()
    name, resources = given["computeEnvironmentName"], given["computeResources"]
    if backend.get_compute_environment_by_name(name):
        raise ClientException("Object already exists")
    backend._validate_compute_resources(resources)
    if "FARGATE" not in resources["type"]:
        resources.setdefault("desiredvCpus", resources["minvCpus"])
    role = f"arn:aws:iam::{self.current_account}:role/aws-service-role/batch.amazonaws.com/AWSServiceRoleForBatch"
    state = given.get("state", "ENABLED")
    made = ComputeEnvironment(name, "MANAGED", state, resources, role, self.current_account, self.region)  # type: ignore[abstract]
    cluster = backend.ecs_backend.create_cluster(f"AWSBatch-{name}")
    made.set_ecs(cluster.arn, cluster.name)
    backend._compute_environments[made.arn] = made
    backend.tag_resource(made.arn, given.get("tags"))
    return json.dumps({"computeEnvironmentArn": made.arn, "computeEnvironmentName": name})


@around(BatchResponse)
def update_compute_environment(self: Any, original: Method) -> Any:
    answer = original()
    environment = self.batch_backend.get_compute_environment(self._get_param("computeEnvironment"))
    if changes := self._get_param("computeResources"):
        merged = environment.compute_resources | changes
        # An empty value is how a setting is removed.
        if merged.get("launchTemplate") == {"launchTemplateId": ""}:
            del merged["launchTemplate"]
        merged = {name: value for name, value in merged.items() if value != ""}
        self.batch_backend._validate_compute_resources(merged)
        environment.compute_resources = merged
    _remember(environment, self, "updatePolicy")
    return answer


@around(BatchBackend)
def describe_compute_environments(self: Any, original: Method, *args: Any, **kwargs: Any) -> Any:
    found = original(*args, **kwargs)
    return [each | _remembered(self._compute_environments[each["computeEnvironmentArn"]]) for each in found]


@around(BatchBackend)
def delete_compute_environment(self: Any, original: Method, name: str) -> None:
    environment = self.get_compute_environment(name)
    if any(environment in queue.environments for queue in self._job_queues.values()):
        raise ClientException("Cannot delete, found existing JobQueue relationship")
    original(name)


@around(BatchResponse)
def create_job_queue(self: Any, original: Method) -> Any:
    answer = original()
    _remember(self.batch_backend.get_job_queue(self._get_param("jobQueueName")), self, "jobStateTimeLimitActions")
    return answer


@around(BatchResponse)
def update_job_queue(self: Any, original: Method) -> Any:
    queue = self.batch_backend.get_job_queue(self._get_param("jobQueue"))
    if queue and self._get_param("schedulingPolicyArn") and not queue.schedule_policy:
        raise ClientException("A scheduling policy can't be added to a queue that was made without one.")
    answer = original()
    _remember(queue, self, "jobStateTimeLimitActions")
    return answer


@around(BatchResponse)
def register_job_definition(self: Any, original: Method) -> Any:
    answer = original()
    definition = self.batch_backend.get_job_definition(json.loads(answer)["jobDefinitionArn"])
    # moto carries these over from the last revision; Batch takes each revision as it is given.
    definition.platform_capabilities = self._get_param("platformCapabilities")
    definition.propagate_tags = self._get_param("propagateTags")
    definition.parameters = self._get_param("parameters", {})
    for name, attribute in (("retryStrategy", "retry_strategy"), ("containerProperties", "container_properties")):
        if self._get_param(name) is None:
            setattr(definition, attribute, None)
    _remember(definition, self, "nodeProperties", "schedulingPriority")
    return answer


@around(JobQueue)
@around(JobDefinition)
def describe(self: Any, original: Method) -> Any:
    return original() | _remembered(self)
