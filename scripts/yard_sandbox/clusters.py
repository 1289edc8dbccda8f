"""One Kubernetes cluster for each environment, started when first needed."""

import threading
from collections.abc import Callable
from pathlib import Path

from gpuyard.properties import Object
from gpuyard.settings.environment import load_environment
from yard_sandbox import tools
from yard_sandbox.folder import Folder
from yard_sandbox.kube import Cluster, Provider


class Clusters:
    """The running clusters. `simulated` lists an environment's simulated resources, among them its node pools."""

    def __init__(self, folder: Folder, simulated: Callable[[str], list[Object]]) -> None:
        self.run_pods = False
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

    def plugin(self, environment: str) -> Provider:
        return Provider(lambda: self.kubeconfig(environment))

    def let_pods_run(self) -> None:
        with self._lock:
            self.run_pods = True
            for cluster in self._clusters.values():
                cluster.run_pods = True

    def report(self) -> Object:
        return {
            name: {"running": cluster.alive(), "kubeconfig": str(cluster.kubeconfig), "pods": cluster.description}
            for name, cluster in dict(self._clusters).items()
        }

    def _new(self, environment: str) -> Cluster:
        def pools() -> list[Object]:
            held = self._simulated(environment)
            return [each["properties"] for each in held if each["type"] == "google_container_node_pool"]

        catalogue = load_environment(self._folder.root, environment).catalogue
        return Cluster(
            self._folder.clusters / environment,
            tools.prefix_of("kubernetes"),
            self.run_pods,
            pools,
            catalogue=lambda: catalogue,
        )
