"""Looks into reports on dev, and into what the emulators hold of it."""

OURS = [{"Name": "tag:stack", "Values": ["gpuyard-dev-sandbox"]}]


def stacks(report):
    return {stack["project"]: stack for stack in report["stacks"]}


def steps(report):
    return {
        (stack["project"], step["op"], step["type"], step["name"])
        for stack in report["stacks"]
        for step in stack["steps"]
    }


def volume(repo):
    [found] = repo.aws("ec2").describe_volumes(Filters=[{"Name": "tag:Name", "Values": ["*-datasets"]}])["Volumes"]
    return found


def hosts(repo, project):
    alive = {"Name": "instance-state-name", "Values": ["pending", "running", "stopped"]}
    found = repo.aws("ec2").describe_instances(Filters=[{"Name": "tag:project", "Values": [project]}, alive])
    return [host for reservation in found["Reservations"] for host in reservation["Instances"]]
