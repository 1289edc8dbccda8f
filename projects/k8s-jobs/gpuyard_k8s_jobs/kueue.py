"""Kueue: its chart, a flavour for each pool, and a queue for each team."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

from gpuyard.components import Component
from gpuyard.contracts import NodePool
from gpuyard.jobs.workloads import namespace_of
from gpuyard.limits import gke
from gpuyard.limits.kubernetes import count_quantity, cpu_quantity, memory_quantity
from gpuyard.settings.names import shortened
from gpuyard.settings.units import MIB
from gpuyard.stack import Stack
from gpuyard_k8s_jobs.cluster import on_cluster
from gpuyard_k8s_jobs.plan import TEAM_QUEUE
from gpuyard_k8s_jobs.quotas import WHOLE_CLUSTER, Quota, most_gpus, own_quotas
from gpuyard_k8s_jobs.settings import Settings

CHART, VERSION = "oci://registry.k8s.io/kueue/charts/kueue", "0.19.2"
GROUP = "kueue.x-k8s.io"
RESOURCES = ("cpu", "memory", gke.GPU_RESOURCE)


class Queueing(Component):
    kind = "gpuyard:k8s-jobs:Queueing"

    def __init__(self, stack: Stack[Settings], name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(stack, name, opts)
        cluster, teams = stack.settings.cluster_in(stack), stack.environment.all_teams
        pools = cluster.node_pools if cluster else {}
        self.most_gpus, self._quotas = most_gpus(teams, pools), own_quotas(teams, pools)
        self.release = self._release(pools) if stack.settings.install_kueue else None
        self._queued_flavours = [self._cloud_name(name) for name, pool in sorted(pools.items()) if pool.queued]
        self._ready = [
            self._object(self.stack, "ResourceFlavor", name, {"nodeLabels": pools[name].labels} if pools else {})
            for name in pools or [WHOLE_CLUSTER]
        ]
        if self._queued_flavours:
            self._ready.append(self._admission_check())
        self.register_outputs({})

    def declare_queue(self, stack: Stack[Settings], team: str, namespace: pulumi.Resource) -> pulumi.Resource:
        """Declares a team's ClusterQueue and LocalQueue. Given the team's `stack`, they show under its component."""
        flavours = [self._flavour(pool, quota) for pool, quota in self._quotas[team].items()]
        spec: dict[str, Any] = {
            "cohortName": stack.names.scope,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace_of(team)}},
            "resourceGroups": [{"coveredResources": list(RESOURCES), "flavors": flavours}],
            "preemption": {"reclaimWithinCohort": "Any"},
            "fairSharing": {"weight": cpu_quantity(stack.environment.all_teams[team].share)},
        }
        if self._queued_flavours:
            check = {"name": self._cloud_name("all-at-once"), "onFlavors": self._queued_flavours}
            spec["admissionChecksStrategy"] = {"admissionChecks": [check]}
        queue = self._object(stack, "ClusterQueue", team, spec, after=self._ready)
        place = {"name": TEAM_QUEUE, "namespace": namespace_of(team)}
        return self._object(
            stack, "LocalQueue", team, {"clusterQueue": self._cloud_name(team)}, place, [queue, namespace]
        )

    def _release(self, pools: Mapping[str, NodePool]) -> k8s.helm.v3.Release:
        # An admitted run waits this long for its nodes. Flex-start nodes that come one by one can take many hours.
        slow = any(pool.capacity == "flex-start" and not pool.queued for pool in pools.values())
        configuration = {
            "apiVersion": f"config.{GROUP}/v1beta2",
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": ":8081"},
            "webhook": {"port": 9443},
            "integrations": {"frameworks": ["batch/job"]},
            # With a recovery timeout, one failed worker of a sweep would have the others evicted again and again.
            "waitForPodsReady": {"timeout": "24h" if slow else "30m", "recoveryTimeout": "0s"},
            "fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]},
        }
        return k8s.helm.v3.Release(
            self.name,
            name="kueue",
            chart=CHART,
            version=VERSION,
            namespace="kueue-system",
            create_namespace=True,
            values={"managerConfig": {"controllerManagerConfigYaml": json.dumps(configuration)}},
            timeout=900,
            opts=on_cluster(self.stack),
        )

    def _admission_check(self) -> pulumi.Resource:
        """Asks GKE for all of a run's nodes at once, and admits the run only when they are there."""
        name = "all-at-once"
        request = {"provisioningClassName": "queued-provisioning.gke.io", "managedResources": [gke.GPU_RESOURCE]}
        config = self._object(self.stack, "ProvisioningRequestConfig", name, request)
        parameters = {"apiGroup": GROUP, "kind": "ProvisioningRequestConfig", "name": self._cloud_name(name)}
        spec = {"controllerName": f"{GROUP}/provisioning-request", "parameters": parameters}
        return self._object(self.stack, "AdmissionCheck", name, spec, after=[config])

    def _flavour(self, pool: str, quota: Quota) -> dict[str, Any]:
        cpus = cpu_quantity(quota.millicpus / 1000) if quota.millicpus else "0"
        amounts = (cpus, memory_quantity(quota.memory_mib * MIB), count_quantity(quota.gpus))
        resources = [{"name": name, "nominalQuota": amount} for name, amount in zip(RESOURCES, amounts, strict=True)]
        return {"name": self._cloud_name(pool), "resources": resources}

    def _cloud_name(self, name: str) -> str:
        return shortened(f"{self.stack.names.scope}-{name}", 63)

    def _object(
        self,
        stack: Stack[Settings],
        kind: str,
        name: str,
        spec: dict[str, Any],
        metadata: dict[str, str] | None = None,
        after: Sequence[pulumi.Resource] = (),
    ) -> pulumi.Resource:
        return k8s.apiextensions.CustomResource(
            name,
            api_version=f"{GROUP}/v1beta2",
            kind=kind,
            metadata=metadata or {"name": self._cloud_name(name)},
            spec=spec,
            opts=on_cluster(stack, depends_on=[*after, *filter(None, [self.release])]),
        )
