"""A GPU pool of AWS Batch, in a Pulumi program that is in no gpuyard repo."""

import pulumi

from gpuyard.contracts import AwsNetwork, Subnet
from gpuyard.standalone import StandaloneStack
from gpuyard_ecs_batch.pools import ComputePool, SharedByPools
from gpuyard_ecs_batch.settings import Settings

network = AwsNetwork(
    vpc_id="vpc-0123456789abcdef0",
    private_subnets=[Subnet(id="subnet-0123456789abcdef0", zone="us-west-2a")],
    reaches_internet=True,
)
stack = StandaloneStack(
    Settings,
    {"pools": {"a10g": {"instanceTypes": ["g5.xlarge"], "capacity": "spot", "maxGpus": 4}}},
    environment={"prefix": "ml", "aws": {"account": "123456789012", "region": "us-west-2"}},
    upstream=[network],
)
pool = ComputePool(stack, "a10g", stack.settings.pools["a10g"], SharedByPools(stack))

pulumi.export("computeEnvironment", pool.compute_environment.arn)
