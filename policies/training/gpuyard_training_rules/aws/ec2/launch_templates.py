"""EC2: launch templates"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.hosts import ALL_HOSTS, BATCH_POOL, EKS_GROUP, FLEET, INSTANCES, OVERRIDES, TEMPLATE, Hosts
from gpuyard.policy.views.networks import template_of
from gpuyard.policy.views.references import set_among

TEMPLATES = resources(TEMPLATE)


@rule(ALL_HOSTS, advisory=True, whole_stack=True)
def launch_templates_are_named_by_version(hosts: Hosts) -> Iterator[str]:
    """Neither Batch nor a fleet's instance refresh notices that `$Latest` or `$Default` has moved."""
    refreshes = hosts.resource.kind == FLEET and hosts.spec["instanceRefresh"].given
    if not (hosts.resource.kind == BATCH_POOL or refreshes) or not hosts.template_reference.given:
        return
    version = hosts.template_reference["version"]
    if version.unknown and hosts.resource.sources(version, TEMPLATE):
        return
    if version.number() is None:
        yield f"A new version of the template wouldn't reach the hosts. Set {version.path} to its latestVersion."


@rule(TEMPLATES)
def template_networks_are_accepted(template: Resource) -> Iterator[str]:
    """EC2 stores a launch template without checking it, and refuses each launch from it instead."""
    interfaces = template["networkInterfaces"].items()
    if interfaces and set_among(template.inputs, "vpcSecurityGroupIds", "securityGroupNames"):
        yield "With networkInterfaces, security groups go on each interface. Move them there."
    if len(interfaces) > 1 and any(each["associatePublicIpAddress"].flag() for each in interfaces):
        yield "A host with several interfaces gets no public address. Remove associatePublicIpAddress, and use NAT."
    places = [(each["networkCardIndex"].whole(), each["deviceIndex"].whole()) for each in interfaces]
    if len(set(places)) < len(places):
        yield "Two interfaces have the same card and device. Give each its own networkCardIndex or deviceIndex."
    firsts = [each for place, each in zip(places, interfaces, strict=True) if place == (0, 0)]
    if any(each["interfaceType"].word() == "efa-only" for each in firsts):
        yield "The first interface needs an address, and efa-only has none. Make it efa."


@rule(ALL_HOSTS, whole_stack=True)
def templates_suit_the_group_that_uses_them(hosts: Hosts) -> Iterator[str]:
    """A group decides some things itself, and refuses a launch template that decides them too."""
    group, template = hosts.resource, template_of(hosts.resource)
    if template is None or template.kind != TEMPLATE or group.kind in INSTANCES:
        return
    named, options = f'Launch template "{template.name}"', template["instanceMarketOptions"]
    if options["marketType"].word() == "spot":
        if group.kind == EKS_GROUP or group["mixedInstancesPolicy"].given:
            yield f"{named} asks for spot, which the group decides. Remove its instanceMarketOptions."
        elif group.kind == FLEET and (
            options["spotOptions"]["spotInstanceType"].word() == "persistent" or group["warmPool"].given
        ):
            yield (
                f"{named} asks for spot hosts that stop, and Auto Scaling takes none. "
                "Use one-time ones, and no warm pool."
            )
    if template["securityGroupNames"].given and (group.kind != FLEET or group["vpcZoneIdentifiers"].given):
        yield f"{named} names its groups, which can't be used with subnets. Use vpcSecurityGroupIds."


@rule(ALL_HOSTS, advisory=True, whole_stack=True)
def templates_say_what_their_group_does_not(hosts: Hosts) -> Iterator[str]:
    """Between them, a group and its template name an image, a type and groups. A later version may complete it."""
    group, template = hosts.resource, template_of(hosts.resource)
    if template is None or template.kind != TEMPLATE:
        return
    named = f'Launch template "{template.name}"'
    if group.kind == BATCH_POOL and hosts.spec["securityGroupIds"].given and template["networkInterfaces"].given:
        yield f"{named} has interfaces, which take the groups. Move the pool's securityGroupIds onto them."
    if group.kind == FLEET and not template["instanceType"].given and not group["mixedInstancesPolicy"].given:
        yield f"{named} has no instanceType, and the group gives none. Set one."
    own_images = any(each["launchTemplateSpecification"].given for each in hosts.spec.walk(OVERRIDES))
    if group.kind == FLEET and not template["imageId"].given and not own_images:
        yield f"{named} has no imageId, and Auto Scaling chooses none. Set one."
