"""One Kubernetes cluster for each environment, started when first needed."""

import threading
from collections.abc import Callable
from pathlib import Path

from gpuyard.properties import Object
from gpuyard.settings.environment import load_environment
from yard_sandbox import tools
from yard_sandbox.folder import Folder
from yard_sandbox.kube.cluster import Cluster


class Clusters:
    """The running clusters. `simulated` lists an environment's simulated resources, among them its node pools."""

    def __init__(self, folder: Folder, simulated: Callable[[str], list[Object]]) -> None:
        self._folder = folder
        self._simulated = simulated
        self._lock = threading.Lock()
        self._clusters: dict[str, Cluster] = {}

    def kubeconfig(self, environment: str) -> Path:
        """Starts the cluster if need be, and returns its kubeconfig. One that has died keeps what it held."""
        with self._lock:
            if environment not in self._clusters:
                self._clusters[environment] = self._new(environment)
            cluster = self._clusters[environment]
            if not cluster.alive():
                cluster.start()
            return cluster.kubeconfig

    def report(self) -> Object:
        return {
            name: {"running": cluster.alive(), "kubeconfig": str(cluster.kubeconfig), "pods": cluster.description}
            for name, cluster in dict(self._clusters).items()
        }

    def _new(self, environment: str) -> Cluster:
        def pools() -> list[Object]:
            held = self._simulated(environment)
            return [each["properties"] for each in held if each["type"] == "google_container_node_pool"]

        folder = self._folder
        catalogue = load_environment(folder.root, environment).catalogue
        return Cluster(
            folder.clusters / environment, tools.prefix_of("kubernetes"), folder.consent.exists, pools, catalogue
        )
