"""Where hosts and tasks sit in a VPC, and what their routes, endpoints and security groups let them reach."""

import ipaddress
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from gpuyard.policy.resources import NOTHING, Resource, StackView
from gpuyard.policy.resources.unknowns import remembered
from gpuyard.policy.resources.values import Value
from gpuyard.policy.views.firewalls import Permission, permissions_of
from gpuyard.policy.views.hosts import BATCH_POOL, CONFIGURATION, Hosts
from gpuyard.policy.views.references import all_of, one_of, text_if_known

VPC, SUBNET, GROUP = "aws.ec2.Vpc", "aws.ec2.Subnet", "aws.ec2.SecurityGroup"
TABLE, DEFAULT_TABLE, ROUTE = "aws.ec2.RouteTable", "aws.ec2.DefaultRouteTable", "aws.ec2.Route"
ENDPOINT, SERVICE = "aws.ec2.VpcEndpoint", "aws.ecs.Service"
OTHER_HOPS = ("natGatewayId", "transitGatewayId", "networkInterfaceId", "vpcEndpointId", "coreNetworkArn", "instanceId")
PEERS = ("sourceSecurityGroupId", "referencedSecurityGroupId", "securityGroups")


class WayOut(Enum):
    NONE = "no route to the internet"
    GATEWAY = "only an internet gateway, which needs a public address"
    OPEN = "NAT, or a route that this stack doesn't show"


@dataclass(frozen=True)
class Site:
    """Hosts, or an ECS service's tasks. Its subnets and groups are empty unless this stack declares them all."""

    resource: Resource

    @cached_property
    def spec(self) -> Value:
        return self.resource["networkConfiguration"] if self.resource.kind == SERVICE else Hosts(self.resource).spec

    @cached_property
    def template(self) -> Resource | None:
        return None if self.resource.kind == SERVICE else template_of(self.resource)

    @cached_property
    def subnets(self) -> list[Resource]:
        return all_of(self.resource, self.spec.first("subnets", "subnetIds", "vpcZoneIdentifiers", "subnetId"), SUBNET)

    @cached_property
    def groups(self) -> list[Resource]:
        own = self.spec.first("securityGroupIds", "vpcSecurityGroupIds", "securityGroups")
        if own.given or self.template is None:
            return all_of(self.resource, own, GROUP)
        listed = self.template.inputs.first("vpcSecurityGroupIds", "securityGroups")
        return all_of(self.template, listed if listed.given else self._interface["securityGroups"], GROUP)

    @property
    def boot_script(self) -> str:
        """The hosts' user data, or "" if they have none or it isn't known yet."""
        script = (self.template or self.resource).inputs.first("userData", "userDataBase64")
        return "" if script.unknown else script.decoded()

    def may_be_public(self, subnet: Resource) -> bool:
        if self.resource.kind == SERVICE:
            return self.spec["assignPublicIp"].flag()
        if Hosts(self.resource).on_fargate or self.resource.referrers("aws.ec2.Eip", "instance"):
            return True  # On Fargate, each job asks for its own.
        if self.template is None and Hosts(self.resource).template_reference.given:
            return True
        holder = self.template if self.template and self.template.kind == CONFIGURATION else self.resource
        asked = holder["associatePublicIpAddress"]
        asked = asked if asked.given else self._interface["associatePublicIpAddress"]
        return asked.flag(subnet["mapPublicIpOnLaunch"].flag())

    @property
    def _interface(self) -> Value:
        return next(iter(self.template["networkInterfaces"].items()), NOTHING) if self.template else NOTHING


def template_of(group: Resource) -> Resource | None:
    """A group's launch template or configuration. Unlike `Hosts.template`, it gives no notice if that is unknown."""
    hosts = Hosts(group)
    if group.kind != BATCH_POOL and group["launchConfiguration"].given:
        return one_of(group, group["launchConfiguration"], CONFIGURATION)
    identifier = hosts.template_reference.first("id", "launchTemplateId", "name", "launchTemplateName")
    return one_of(group, identifier, "aws.ec2.LaunchTemplate")


def vpc_of(resource: Resource) -> Resource | str:
    """The VPC if this stack declares it, else its id, else ""."""
    return one_of(resource, resource["vpcId"], VPC) or text_if_known(resource["vpcId"])


def zone_of(subnet: Resource) -> str:
    return text_if_known(subnet.settled("availabilityZone"))


def network_in(value: Value) -> ipaddress.IPv4Network | None:
    try:
        return ipaddress.IPv4Network(text_if_known(value), strict=False)
    except ValueError:
        return None


@remembered
def table_of(subnet: Resource) -> Resource | None:
    links = subnet.referrers("aws.ec2.RouteTableAssociation", "subnetId")
    if not links and isinstance(vpc := vpc_of(subnet), Resource):
        if defaults := vpc.referrers(DEFAULT_TABLE, "defaultRouteTableId"):
            return defaults[0]
        links = vpc.referrers("aws.ec2.MainRouteTableAssociation", "vpcId")
    return one_of(links[0], links[0]["routeTableId"], TABLE) if links else None


def routes_of(subnet: Resource) -> list[Value]:
    if (table := table_of(subnet)) is None:
        return []
    return table["routes"].items() + [each.inputs for each in table.referrers(ROUTE, "routeTableId")]


@remembered
def way_out(subnet: Resource) -> WayOut:
    if (table := table_of(subnet)) is None:
        return WayOut.NONE if _has_only_local_routes(subnet) else WayOut.OPEN
    ways = {WayOut.OPEN} if table["propagatingVgws"].given or subnet["ipv6Native"].flag() else set()
    for route in routes_of(subnet):
        gateway = route["gatewayId"]
        if any(route[key].given for key in (*OTHER_HOPS, "vpcPeeringConnectionId")) or _is_vpn(table, gateway):
            ways.add(WayOut.OPEN)
        elif gateway.given and text_if_known(gateway) != "local":
            ways.add(WayOut.GATEWAY)
    return next((way for way in (WayOut.OPEN, WayOut.GATEWAY) if way in ways), WayOut.NONE)


def _is_vpn(table: Resource, gateway: Value) -> bool:
    return text_if_known(gateway).startswith("vgw-") or bool(gateway.unknown and table.stack.of("aws.ec2.VpnGateway"))


def _has_only_local_routes(subnet: Resource) -> bool:
    """Whether a subnet uses a new VPC's main table, which has no way out until the stack gives it one."""
    if subnet.referrers("aws.ec2.RouteTableAssociation", "subnetId") or not isinstance(vpc_of(subnet), Resource):
        return False
    return not _touches_a_main_table(subnet.stack)


@remembered
def _touches_a_main_table(stack: StackView) -> bool:
    loose = any(not one_of(route, route["routeTableId"], TABLE) for route in stack.of(ROUTE))
    return loose or bool(stack.of(DEFAULT_TABLE, "aws.ec2.MainRouteTableAssociation"))


def endpoints_for(subnet: Resource) -> set[str]:
    """The services, such as `ecr.api`, that its VPC's endpoints bring within its reach."""
    table = table_of(subnet)
    linked = table.referrers("aws.ec2.VpcEndpointRouteTableAssociation", "routeTableId") if table else []
    return {
        endpoint["serviceName"].text().partition("amazonaws.")[2].partition(".")[2]
        for endpoint in _endpoints(subnet.stack).get(vpc_of(subnet), ())
        if endpoint["vpcEndpointType"].word("gateway") != "gateway"
        or table is None
        or linked
        or table in endpoint.targets(endpoint["routeTableIds"], table.kind)
    }


@remembered
def _endpoints(stack: StackView) -> dict[Resource | str, list[Resource]]:
    found = defaultdict(list)
    for endpoint in stack.of(ENDPOINT):
        found[vpc_of(endpoint)].append(endpoint)
    return found


def allows(groups: list[Resource], direction: str, port: int | None, peer: Site | list[Resource] | None = None) -> bool:
    """Whether these groups may pass TCP on a port, or on some port, with a site, with other groups or with anyone."""
    return not groups or any(
        permission.protocol in ("tcp", "all")
        and (port is None or permission.ports[0] <= port <= permission.ports[1])
        and (peer is None or _may_name(permission, group, peer))
        for group in groups
        for permission in permissions_of(group, direction)
    )


def _may_name(permission: Permission, group: Resource, peer: Site | list[Resource]) -> bool:
    spec = permission.spec
    groups, subnets = (peer.groups, peer.subnets) if isinstance(peer, Site) else (peer, [])
    if spec.first("prefixListIds", "prefixListId", "ipv6CidrBlocks", "cidrIpv6").given:
        return True
    if (ranges := spec.first("cidrBlocks", "cidrIpv4")).given:
        listed = [None] if ranges.unknown else [network_in(each) for each in ranges.items()]
        homes = [network_in(subnet["cidrBlock"]) for subnet in subnets] or [None]
        if any(one is None or home is None or one.overlaps(home) for one in listed for home in homes):
            return True
    if spec["self"].flag() and (not groups or group in groups):
        return True
    if not (named := spec.first(*PEERS)).given:
        return False
    found = all_of(permission.resource, named, GROUP)
    return not groups or not found or any(each in groups for each in found)
