from support.policies import Cases, Ref, declare
from support.rule_cases.parts import fleet, pool, same, template

cases = Cases()
add = cases.add
RESERVED = {"capacityReservationSpecification": {"capacityReservationTarget": {"capacityReservationId": "cr-0abc"}}}
BLOCK = RESERVED | {"instanceMarketOptions": {"marketType": "capacity-block"}}
FROM_TEMPLATE = {"launchTemplate": {"launchTemplateId": Ref("template")}, "instanceTypes": ["p5.48xlarge"]}

add(
    "capacity-blocks-are-not-bought",
    same,
    [template(**BLOCK)],
    {
        "would buy": declare(
            "aws.ec2.CapacityBlockReservation", capacityBlockOfferingId="cbo-0abc", instancePlatform="Linux/UNIX"
        )
    },
)
add(
    "capacity-blocks-take-no-placement-group",
    lambda launch: [template(**launch), fleet(placementGroup="close")],
    [RESERVED],
    {"Remove placementGroup": BLOCK},
)
add(
    "pools-are-edited-in-place",
    lambda launch: [template(**launch), pool(allocationStrategy="BEST_FIT", **FROM_TEMPLATE)],
    [BLOCK],
    {"With BEST_FIT": RESERVED},
)
add(
    "gpu-capacity-reaches-zero",
    lambda launch: [template(instanceType="p5.48xlarge", **launch), fleet(minSize=2)],
    [BLOCK, RESERVED],
    {"minSize is 2": {}},
)
add(
    "gpus-stay-under-the-ceiling",
    lambda launch: [template(**launch), pool(maxVcpus=384, **FROM_TEMPLATE)],
    [RESERVED],
    {"reach 24 GPUs": {}},
    {"maxGpus": 16},
)
