"""What lives where in a repo's `.sandbox/`."""

from pathlib import Path

PLUGINS = ("aws", "gcp", "kubernetes")


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.path = self.root / ".sandbox"
        self.lock = self.path / "lock"
        self.log = self.path / "sandbox.log"
        # All that a sandbox knows is under one folder, so it is forgotten together.
        self.run = self.path / "run"
        self.record = self.run / "supervisor.json"
        self.processes = self.run / "processes"
        self.backend = self.run / "state"
        self.plugins = self.run / "plugins"
        self.clusters = self.run / "clusters"
        self.nowhere = self.run / "no-credentials"

    def pulumi_home(self, environment: str) -> Path:
        """An environment's PULUMI_HOME. Pulumi keeps each project's selected stack there, so none can be shared."""
        return self.run / "pulumi" / environment

    def kubeconfig(self, environment: str) -> Path:
        return self.clusters / environment / "kubeconfig"
