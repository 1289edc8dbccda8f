"""The provider for the cluster that the stack deploys to."""

import json
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

from gpuyard.stack import Stack
from gpuyard_k8s_jobs.settings import GKE, Settings


def on_cluster(stack: Stack[Settings], **options: Any) -> pulumi.ResourceOptions:
    return stack.options(stack.provider("kubernetes", lambda: _provider(stack)), **options)


def _provider(stack: Stack[Settings]) -> k8s.Provider:
    settings, cluster, google = stack.settings, stack.settings.cluster_in(stack), stack.environment.gcp
    kubeconfig, identifier = (cluster.kubeconfig, cluster.cluster_id) if cluster else (None, settings.context)
    account = stack.to_assume(google.impersonate) if google and settings.cluster == GKE else None
    if kubeconfig is not None and account:
        kubeconfig = pulumi.Output.concat(kubeconfig).apply(lambda text: _acting_as(account, text))
    return k8s.Provider(
        "kubernetes",
        context=settings.context,
        kubeconfig=kubeconfig,
        # Without it, any change to the kubeconfig could replace every object, and so start every job again.
        cluster_identifier=identifier or f"{settings.cluster}/{stack.stack_name}",
        # A replaced ConfigMap or Secret is missing for a moment, and running jobs depend on theirs.
        enable_config_map_mutable=True,
        enable_secret_mutable=True,
    )


def _acting_as(account: str, kubeconfig: str) -> str:
    document = json.loads(kubeconfig)
    for user in document["users"]:
        user["user"]["exec"]["env"] = [{"name": "CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT", "value": account}]
    return json.dumps(document)
