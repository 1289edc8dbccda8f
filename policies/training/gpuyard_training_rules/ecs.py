"""ECS tasks and services"""

from collections import Counter
from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.containers import ECS_CONTAINERS, TASK_DEFINITION, Container, containers_of
from gpuyard.policy.views.hosts import FLEET, Hosts
from gpuyard.policy.views.networks import SERVICE, Site
from gpuyard.policy.views.references import one_of, set_among, text_if_known
from gpuyard_training_rules.reach import runs_on_fargate

PROVIDER = "aws.ecs.CapacityProvider"
TASKS, SERVICES = resources(TASK_DEFINITION), resources(SERVICE)
NOT_WITH_AWSVPC = ("links", "hostname", "extraHosts", "dnsServers", "dnsSearchDomains")
FARGATE_LOG_DRIVERS = ("awslogs", "splunk", "awsfirelens")
BATCHS_LOG_GROUP = "/aws/batch/job"
LONGEST_FARGATE_STOP = 120
HEALTH_CHECK = {"interval": (5, 300), "timeout": (2, 120), "retries": (1, 10), "startPeriod": (0, 300)}


@rule(TASKS)
def tasks_name_their_containers(task: Resource) -> Iterator[str]:
    """A task needs one essential container, and its containers refer to each other by name."""
    specs = {each.spec["name"].text(): each.spec for each in containers_of(task)}
    if "" in specs or len(specs) < len(containers_of(task)):
        yield "A container has no name, or another's. Give each its own."
    if not any(spec["essential"].flag(True) for spec in specs.values()):
        yield "No container is essential. Set essential to true on the one that does the work."
    for need in (each for spec in specs.values() for each in spec["dependsOn"].items()):
        other = specs.get(need["containerName"].text())
        if other is None:
            yield f"{need.path} waits for {need['containerName']}, which the task lacks. Name one of its containers."
        elif need["condition"].word() in ("complete", "success") and other["essential"].flag(True):
            yield f"{need.path} waits for an essential container to end, which ends the task. Make it not essential."
        elif need["condition"].word() == "healthy" and not other["healthCheck"].given:
            yield f"{need.path} waits for a container that has no health check. Add one, or wait for START."


@rule(TASKS)
def tasks_say_how_much_memory_they_need(task: Resource) -> Iterator[str]:
    """ECS places a task by its memory, given for the task or for each container."""
    for spec in (each.spec for each in containers_of(task)):
        hard, soft = spec["memory"].whole(), spec["memoryReservation"].whole()
        if not (hard or soft or task["memory"].given):
            yield f"{spec.path} has no memory. Set memory or memoryReservation on it, or memory on the task."
        elif 0 < hard < soft:
            yield f"{spec.path} reserves more memory than it may use. Lower memoryReservation."
        elif 0 < task["memory"].whole() < max(hard, soft):
            yield f"{spec.path} asks for more memory than its task has. Enlarge the task."
    if 0 < task["cpu"].whole() < sum(each.spec["cpu"].whole() for each in containers_of(task)):
        yield "The containers ask for more CPU than the task has. Enlarge the task."


@rule(TASKS)
def containers_suit_their_network_mode(task: Resource) -> Iterator[str]:
    """With `awsvpc` or `host`, a task's containers share one address and its ports."""
    mode, ports = task["networkMode"].word("bridge"), Counter[tuple[int, str]]()
    for spec in (each.spec for each in containers_of(task) if mode in ("awsvpc", "host")):
        if extra := set_among(spec, *(NOT_WITH_AWSVPC if mode == "awsvpc" else ("links",))):
            yield f"The {mode} mode takes no {', '.join(extra)}. Remove it: the containers share localhost."
        for mapping in spec["portMappings"].items():
            port = mapping["containerPort"].whole()
            ports[port, mapping["protocol"].word("tcp")] += bool(port)
            if mapping["hostPort"].whole() not in (0, port):
                yield f"The {mode} mode can't map one port to another. Remove {mapping.at('hostPort')}."
    for (port, _), count in ports.items():
        if count > 1:
            yield f"Port {port} is mapped twice at one address. Give each container its own."


@rule(ECS_CONTAINERS)
def mount_points_name_their_volumes(container: Container) -> Iterator[str]:
    """ECS and Batch refuse a mount of a volume that the definition doesn't have."""
    mounts = container.spec["mountPoints"].items()
    declared = {each["name"].text() for each in container.task["volumes"].items()} if mounts else set()
    for mount in mounts:
        if mount["sourceVolume"].text() not in declared:
            yield f"{mount.at('sourceVolume')} is {mount['sourceVolume']}, which is no volume. Add it to volumes."
        if not mount["containerPath"].text().startswith("/") and ":" not in mount["containerPath"].text():
            yield f"{mount.at('containerPath')} is {mount['containerPath']}. Give a path that starts with /."


@rule(ECS_CONTAINERS)
def container_options_are_accepted(container: Container) -> Iterator[str]:
    """Logs, secrets and health checks each have parts that ECS insists on."""
    spec, logs = container.spec, container.spec["logConfiguration"]
    if container.resource.kind == TASK_DEFINITION and logs["logDriver"].text() == "awslogs":
        needed = ("awslogs-group", "awslogs-region", *["awslogs-stream-prefix"] * container.on_fargate)
        if missing := [key for key in needed if not logs["options"][key].given]:
            yield f"{logs.at('options')} lacks {' and '.join(missing)}. Add it."
    routers = (each.spec["firelensConfiguration"].given for each in containers_of(container.resource))
    if logs["logDriver"].text() == "awsfirelens" and not any(routers):
        yield f"{logs.path} sends to FireLens, and no container runs it. Add one with firelensConfiguration."
    plain = {each["name"].text() for each in container.variables}
    for name in spec.walk("secrets.name"):
        if name.text() in plain:
            yield f"{name} is both a secret and a plain variable. Keep one of them."
    check = spec["healthCheck"]
    if check.given and check["command"][0].text() not in ("CMD", "CMD-SHELL", "NONE"):
        yield f"{check.at('command')} doesn't say how it is run. Start it with CMD or CMD-SHELL."
    for key, (least, most) in HEALTH_CHECK.items():
        if check[key].given and not least <= check[key].whole() <= most:
            yield f"{check.at(key)} is {check[key]}. Give {least} to {most}."


@rule(ECS_CONTAINERS)
def fargate_containers_need_no_host(container: Container) -> Iterator[str]:
    """On Fargate there is no host to mount a folder of, so no Lustre either, and no choice of its Docker's options."""
    if not container.on_fargate:
        return
    spec, task = container.spec, container.task
    refused = set_among(spec, "privileged", "dockerSecurityOptions") + set_among(
        task, "ipcMode", "placementConstraints"
    )
    for volume in task["volumes"].items():
        refused += set_among(volume, "hostPath", "dockerVolumeConfiguration") + set_among(volume["host"], "sourcePath")
    if refused:
        yield f"Fargate doesn't support {', '.join(refused)}. Run on EC2 hosts, or use EFS for shared files."
    if (driver := spec["logConfiguration"]["logDriver"]).text("awslogs") not in FARGATE_LOG_DRIVERS:
        yield f"Fargate has no log driver {driver}. Use awslogs."
    if spec["stopTimeout"].whole() > LONGEST_FARGATE_STOP:
        yield f"{spec.at('stopTimeout')} is {spec['stopTimeout']}. Fargate waits {LONGEST_FARGATE_STOP} s at most."


@rule(ECS_CONTAINERS, advisory=True, whole_stack=True)
def log_groups_exist(container: Container) -> Iterator[str]:
    """A container fails to start if its log group is missing. It may be declared elsewhere, so this can only warn."""
    options = container.spec["logConfiguration"]["options"]
    group = options["awslogs-group"]
    made = group.text(BATCHS_LOG_GROUP) == BATCHS_LOG_GROUP or options["awslogs-create-group"].flag()
    if not made and not container.resource.targets(group, "aws.cloudwatch.LogGroup"):
        yield f"The stack has no log group {group}. Declare it."


@rule(SERVICES)
def service_settings_go_together(service: Resource) -> Iterator[str]:
    """ECS refuses these combinations when the service is created."""
    fargate = runs_on_fargate(service)
    if service["launchType"].given and service["capacityProviderStrategies"].given:
        yield "The service has a launchType and capacityProviderStrategies. Keep one of them."
    if fargate and (extra := set_among(service.inputs, "placementConstraints", "orderedPlacementStrategies")):
        yield f"Fargate takes no {', '.join(extra)}. Remove it."
    if fargate and service["schedulingStrategy"].word() == "daemon":
        yield "Fargate has no hosts to run a DAEMON on. Use REPLICA."
    if fargate and not service["networkConfiguration"].given:
        yield "A service on Fargate needs subnets. Set networkConfiguration."
    if service["launchType"].word() == "ec2" and service["networkConfiguration"]["assignPublicIp"].flag():
        yield "Only tasks on Fargate can have a public address. Remove assignPublicIp, and use NAT."
    weights = [each["weight"].whole() for each in service["capacityProviderStrategies"].items()]
    if weights and not any(weights):
        yield "Every capacity provider has the weight 0. Give one of them more."


@rule(SERVICES, whole_stack=True)
def services_suit_their_task(service: Resource) -> Iterator[str]:
    """A service's network, launch type and load balancers must agree with its task definition."""
    if (task := one_of(service, service["taskDefinition"], TASK_DEFINITION)) is None:
        return
    awsvpc = task["networkMode"].word() == "awsvpc"
    if awsvpc != service["networkConfiguration"].given:
        yield "A service has a networkConfiguration exactly when its task's networkMode is awsvpc. Set both or neither."
    if runs_on_fargate(service) and not (awsvpc and task["cpu"].given and task["memory"].given):
        yield f'Task "{task.name}" can\'t run on Fargate. Give it cpu, memory and the networkMode awsvpc.'
    if awsvpc and service["iamRole"].given and "AWSServiceRoleForECS" not in text_if_known(service["iamRole"]):
        yield "A service with awsvpc tasks takes no iamRole. Remove it."
    for balancer in service["loadBalancers"].items():
        group = one_of(service, balancer["targetGroupArn"], "aws.lb.TargetGroup")
        if group and awsvpc != (group["targetType"].word() == "ip"):
            yield (
                f'Target group "{group.name}" can\'t hold these tasks. '
                f"Set its targetType to {'ip' if awsvpc else 'instance'}."
            )
        if not _has_port(task, balancer):
            yield f"No container {balancer['containerName']} maps port {balancer['containerPort']}. Name one that does."


def _has_port(task: Resource, balancer: Value) -> bool:
    return not containers_of(task) or any(
        each.spec["name"] == balancer["containerName"] and mapping["containerPort"] == balancer["containerPort"]
        for each in containers_of(task)
        for mapping in each.spec["portMappings"].items()
    )


def _fleet_of(provider: Resource) -> Resource | None:
    return one_of(provider, provider["autoScalingGroupProvider"]["autoScalingGroupArn"], FLEET)


@rule(resources(PROVIDER), whole_stack=True)
def capacity_providers_can_protect_hosts(provider: Resource) -> Iterator[str]:
    """ECS can keep a busy host only by lifting a protection that the group gives every new one."""
    settings, fleet = provider["autoScalingGroupProvider"], _fleet_of(provider)
    if settings["managedTerminationProtection"].word() == "enabled":
        if fleet and not fleet["protectFromScaleIn"].flag():
            yield (
                f'Managed termination protection needs it of group "{fleet.name}". Set its protectFromScaleIn to true.'
            )
        if settings["managedScaling"]["status"].word() == "disabled":
            yield "Managed termination protection needs managed scaling. Enable it."


@rule(resources(PROVIDER), advisory=True, whole_stack=True)
def ecs_hosts_are_told_their_cluster(provider: Resource) -> Iterator[str]:
    """Unless its user data or its image says otherwise, a host joins the cluster called `default`."""
    template = Site(fleet).template if (fleet := _fleet_of(provider)) else None
    if template and "cluster" not in template.inputs.first("userData", "userDataBase64").decoded().lower():
        yield f'"{template.name}" names no cluster. Have its user data add ECS_CLUSTER to /etc/ecs/ecs.config.'


@rule(SERVICES, whole_stack=True)
def service_tasks_fit_a_host(service: Resource) -> Iterator[str]:
    """A task that fits no host of its capacity providers stays PROVISIONING."""
    task = one_of(service, service["taskDefinition"], TASK_DEFINITION)
    named = [each["capacityProvider"] for each in service["capacityProviderStrategies"].items()]
    providers = [one_of(service, each, PROVIDER) for each in named]
    fleets = [fleet for each in providers if each and (fleet := _fleet_of(each))]
    if task is None or not fleets or len(fleets) < len(named):
        return
    specs = containers_of(task)
    memory = task["memory"].whole() or sum(each.spec.first("memoryReservation", "memory").whole() for each in specs)
    vcpus = (task["cpu"].whole() or sum(each.spec["cpu"].whole() for each in specs)) / 1024
    gpus, hosts = sum(each.gpus for each in specs), [host for fleet in fleets for host in Hosts(fleet).types]
    # A host always registers less than its nominal memory.
    if hosts and not any(memory < host.memory_mib and vcpus <= host.vcpus and gpus <= host.gpus for host in hosts):
        yield (
            f"No host has {gpus:g} GPUs, {vcpus:g} vCPUs and {memory} MiB to spare. Ask for less, or use larger hosts."
        )
