from support.policies import Cases, Each, Ref, declare
from support.rule_cases.parts import (
    EVERYTHING,
    batch_job,
    box,
    encoded,
    fargate_pool,
    fleet,
    group,
    multi_node,
    node_group,
    pool,
    same,
    service,
    subnet,
    tcp,
    template,
)

cases = Cases()
add, of, changes = cases.add, cases.of, cases.changes
ENDPOINT = "aws.ec2.VpcEndpoint"
NAT, GATEWAY = {"natGatewayId": "nat-0a"}, {"gatewayId": Ref("gateway")}
FOR_BATCH = ("ecs", "ecs-agent", "ecr.api", "ecr.dkr", "logs")


def endpoint(name, **change):
    usual = {"vpcId": Ref("vpc"), "serviceName": f"com.amazonaws.us-west-2.{name}", "vpcEndpointType": "Interface"}
    return declare(ENDPOINT, name, **usual | change)


def network(hop=NAT, own_vpc=True, endpoints=(), **change):
    vpc = Ref("vpc") if own_vpc else "vpc-0a"
    routed = [
        declare("aws.ec2.RouteTable", "table", vpcId=vpc),
        declare("aws.ec2.RouteTableAssociation", subnetId=Ref("subnet"), routeTableId=Ref("table")),
        declare("aws.ec2.Route", routeTableId=Ref("table"), **hop or {}),
    ]
    return [subnet(vpcId=vpc, **change), declare("aws.ec2.Vpc"), *(routed if hop is not None else ()), *endpoints]


def private(s3_tables):
    return [*map(endpoint, FOR_BATCH), endpoint("s3", vpcEndpointType=None, routeTableIds=s3_tables)]


IN_SUBNET = [pool(subnets=[Ref("subnet")])]
TASKS = {"subnets": [Ref("subnet")]}
changes(
    "hosts-have-a-route-to-their-services",
    lambda hosts=IN_SUBNET, **change: hosts + network(**change),
    {
        "public address, and no endpoint for ecs,": {"hop": GATEWAY},
        "internet, and no endpoint for ecs, ecs-agent, ecr.api": {"hop": None},
        "no endpoint for s3.": {"hop": {}, "endpoints": private([])},
        "no endpoint for ecs.": {"hop": {}, "endpoints": private([Ref("table")])[1:]},
        "public address, and no endpoint for ec2,": {"hop": GATEWAY, "hosts": [node_group(subnetIds=[Ref("subnet")])]},
        "public address, and no endpoint for ecr.api,": {
            "hop": GATEWAY,
            "mapPublicIpOnLaunch": True,
            "hosts": [service(networkConfiguration=TASKS)],
        },
        "no endpoint for ecs, ecs-agent.": {
            "hop": None,
            "hosts": [fleet(vpcZoneIdentifiers=[Ref("subnet")]), template(userData=encoded("ECS_CLUSTER=a"))],
        },
    },
    right=[
        {"hop": GATEWAY, "mapPublicIpOnLaunch": True},
        {"hop": {"transitGatewayId": "tgw-0a"}},
        {"hop": {}, "endpoints": private([Ref("table")])},
        {"hop": GATEWAY, "own_vpc": False},
        {"hop": GATEWAY, "hosts": [service(networkConfiguration=TASKS | {"assignPublicIp": True})]},
        {"hop": None, "hosts": [fleet(vpcZoneIdentifiers=[Ref("subnet")]), template()]},
    ],
)
add(
    "hosts-in-a-shared-vpc-have-a-route",
    lambda hop: IN_SUBNET + network(hop, False),
    [NAT, None],
    {"only an internet gateway": GATEWAY},
)
changes(
    "fargate-jobs-reach-their-image",
    lambda hop=GATEWAY, public="ENABLED": [
        batch_job(box(1, 2048, 0, networkConfiguration={"assignPublicIp": public}), platformCapabilities=["FARGATE"]),
        fargate_pool(subnets=[Ref("subnet")]),
        *network(hop),
    ],
    {"only an internet gateway": {"public": "DISABLED"}},
    right=[{"public": "DISABLED", "hop": NAT}],
)
add(
    "security-groups-let-hosts-out",
    lambda egress: [pool(securityGroupIds=[Ref("group")]), group(egress=egress)],
    [[EVERYTHING], [tcp(443, cidrBlocks=["10.0.0.0/8"])]],
    {"lets no HTTPS out": Each([], [tcp(80, cidrBlocks=["0.0.0.0/0"])])},
)
add(
    "security-groups-let-hosts-out",
    lambda groups: [
        pool(launchTemplate={"launchTemplateId": Ref("template")}),
        template(vpcSecurityGroupIds=groups),
        group(egress=[]),
    ],
    [[Ref("group"), "sg-elsewhere"]],
    {"lets no HTTPS out": [Ref("group")]},
)
add(
    "hosts-can-call-out",
    lambda egress: [declare("aws.ec2.Instance", vpcSecurityGroupIds=[Ref("group")]), group(egress=egress)],
    [[EVERYTHING]],
    {"lets nothing out": []},
)
add(
    "groups-and-subnets-share-a-vpc",
    lambda vpc: [
        pool(subnets=[Ref("subnet")], securityGroupIds=[Ref("group")]),
        group(vpcId=vpc),
        *network(None),
        declare("aws.ec2.Vpc", "other"),
    ],
    [Ref("vpc"), "vpc-0a"],
    {"in another VPC": Each(None, Ref("other"))},
)
add(
    "nat-gateways-are-in-public-subnets",
    lambda hop: [declare("aws.ec2.NatGateway", subnetId=Ref("subnet")), *network(hop)],
    [GATEWAY],
    {"no route to an internet gateway": Each(NAT, None)},
)
add(
    "endpoints-admit-https",
    lambda ingress: [endpoint("ecs", securityGroupIds=[Ref("group")]), group(ingress=ingress)],
    [[tcp(443, cidrBlocks=["10.0.0.0/16"])]],
    {"Let TCP 443 in": Each([], [tcp(80)])},
)
changes(
    "endpoints-are-used",
    lambda name="ecs", **change: endpoint(name, **{"privateDnsEnabled": True, "securityGroupIds": ["sg-0a"]} | change),
    {
        "Set privateDnsEnabled": {"privateDnsEnabled": None},
        "default group": {"securityGroupIds": None},
        "Only S3 and DynamoDB": {"vpcEndpointType": None},
        "No route leads": {"name": "s3", "vpcEndpointType": "Gateway"},
    },
    right=[{"name": "s3", "vpcEndpointType": "Gateway", "routeTableIds": ["rtb-0a"]}],
)
add(
    "nodes-of-a-job-reach-each-other",
    lambda ingress: [multi_node(), pool(securityGroupIds=[Ref("group")]), group(ingress=ingress)],
    [[{"protocol": "-1", "self": True}], [tcp(0, 65535, securityGroups=[Ref("group")])]],
    {"keeps the nodes apart": Each([], [tcp(29500)])},
)
add(
    "subnets-divide-their-vpc",
    lambda cidr: [
        declare("aws.ec2.Vpc", cidrBlock="10.0.0.0/16"),
        subnet(vpcId=Ref("vpc"), cidrBlock="10.0.0.0/20"),
        subnet("second", vpcId=Ref("vpc"), cidrBlock=cidr),
    ],
    ["10.0.16.0/20"],
    {"overlap": "10.0.8.0/24", "outside the VPC": "10.1.0.0/24", "is a /30": "10.0.16.0/30"},
)
add(
    "vpcs-resolve-private-names",
    lambda names: [
        declare("aws.ec2.Vpc", enableDnsHostnames=names),
        subnet(vpcId=Ref("vpc")),
        declare("aws.efs.MountTarget", subnetId=Ref("subnet")),
    ],
    [True],
    {'"mounttarget" needs private DNS': None},
)
add(
    "subnets-hold-every-host",
    lambda most: [fleet(maxSize=most, vpcZoneIdentifiers=[Ref("subnet")]), subnet(cidrBlock="10.0.0.0/28")],
    [11],
    {"12 hosts, and its subnets hold 11": 12},
)
BOTH = [Ref("subnet"), Ref("second")]
MOUNT_TARGETS = [
    declare("aws.efs.MountTarget", f"in-{each.name}", fileSystemId=Ref("filesystem"), subnetId=each) for each in BOTH
]
for fragment, users in (
    ("all in one zone", [declare("aws.eks.Cluster", vpcConfig={"subnetIds": BOTH})]),
    ("takes only one", [endpoint("ecs", subnetIds=BOTH)]),
    ("takes only one", [declare("aws.efs.FileSystem"), *MOUNT_TARGETS]),
):
    add(
        "subnets-cover-the-right-zones",
        same,
        [[*users, subnet(), subnet("second", "b")]],
        {fragment: [*users, subnet(), subnet("second")]},
    )
add(
    "group-rules-are-accepted",
    lambda rule: group(ingress=[rule], egress=[]),
    [tcp(22), EVERYTHING, tcp(22, securityGroups=[Ref("x")])],
    {
        "takes no ports": EVERYTHING | {"toPort": 65535},
        "ports 90 to 80": tcp(90, 80),
        "names no peer": tcp(22, self=False),
        "is 10.0.0.1": tcp(22, cidrBlocks=["10.0.0.1"]),
    },
)
add(
    "group-rules-are-declared-once",
    lambda port: [
        group(ingress=[tcp(22, cidrBlocks=["10.0.0.0/8"])]),
        declare(
            "aws.vpc.SecurityGroupIngressRule",
            securityGroupId=Ref("group"),
            ipProtocol="tcp",
            fromPort=port,
            toPort=port,
            cidrIpv4="10.0.0.0/8",
        ),
    ],
    [443],
    {"repeats an ingress rule": 22},
)
