"""The GCP network: one subnetwork with ranges for pods and services, and Cloud NAT."""

import pulumi
import pulumi_gcp as gcp

from gpuyard.components import Component
from gpuyard.gcp import apis
from gpuyard.stack import Stack
from gpuyard_network.settings import POD_RANGE, SERVICE_RANGE, Settings

# The largest that a network takes, for traffic between the workers of a distributed job.
MTU = 8896


class GoogleNetwork(Component):
    kind = "gpuyard:network:GoogleNetwork"

    def __init__(self, stack: Stack[Settings], name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(stack, name, opts)
        stack = self.stack
        ranges, cloud_name, region = stack.settings.gcp, stack.names.of("network"), stack.gcp.region
        self.network = gcp.compute.Network(
            "network",
            name=cloud_name,
            auto_create_subnetworks=False,
            mtu=MTU,
            opts=stack.on_gcp(depends_on=apis.enable(stack, "compute")),
        )
        self.subnetwork = gcp.compute.Subnetwork(
            "nodes",
            name=stack.names.of("nodes"),
            network=self.network.id,
            region=region,
            ip_cidr_range=ranges.nodes,
            secondary_ip_ranges=[
                {"range_name": POD_RANGE, "ip_cidr_range": ranges.pods},
                {"range_name": SERVICE_RANGE, "ip_cidr_range": ranges.services},
            ],
            private_ip_google_access=True,
            log_config={"aggregation_interval": "INTERVAL_10_MIN", "flow_sampling": 0.1},
            opts=stack.on_gcp(),
        )
        router = gcp.compute.Router(
            "router", name=cloud_name, network=self.network.id, region=region, opts=stack.on_gcp()
        )
        # Private nodes pull public images through it.
        gcp.compute.RouterNat(
            "nat",
            name=cloud_name,
            router=router.name,
            region=region,
            nat_ip_allocate_option="AUTO_ONLY",
            source_subnetwork_ip_ranges_to_nat="ALL_SUBNETWORKS_ALL_IP_RANGES",
            enable_dynamic_port_allocation=True,
            enable_endpoint_independent_mapping=False,
            log_config={"enable": True, "filter": "ERRORS_ONLY"},
            opts=stack.on_gcp(),
        )
        self.contract = ranges.contract(self.network.id, self.subnetwork.id)
        self.register_outputs({})
