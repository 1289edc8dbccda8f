"""Keeps Terraform providers running between Pulumi's runs: AWS's takes seconds and hundreds of MB to start."""

import json
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gpuyard.properties import Object
from yard_sandbox.bridge import names, shapes
from yard_sandbox.bridge.names import Node
from yard_sandbox.bridge.shapes import BridgeError
from yard_sandbox.bridge.terraform import Terraform
from yard_sandbox.containers.ledger import Ledger

MOST_KEPT = 2


@dataclass(frozen=True)
class Kind:
    """A Terraform resource type or data source."""

    name: str
    node: Node


class Pool:
    """One cloud's providers, one for each distinct configuration, and their schema."""

    def __init__(self, program: Path, variables: Mapping[str, str], ledger: Ledger) -> None:
        self._launch = partial(Terraform, program, variables, ledger)
        self._lock = threading.RLock()
        self._schema: Any = None
        self._spare: Terraform | None = None
        self._running: dict[str, Terraform] = {}
        self._users: Counter[Terraform] = Counter()
        self._kinds: dict[str, Kind] = {}

    def schema(self) -> Any:
        with self._lock:
            if self._schema is None:
                self._spare = self._launch()
                self._schema = self._spare.schema()
            return self._schema

    def settings(self, package: str) -> Node:
        return Node(shapes.of_block(self.schema().provider.block), names.sdk_class(f"pulumi:providers:{package}"))

    def kind(self, token: str) -> Kind:
        if token not in self._kinds:
            is_function = token.rpartition(":")[2].startswith("get")
            schemas = self.schema().data_source_schemas if is_function else self.schema().resource_schemas
            cls = names.sdk_class(token)
            needed = names.candidates(token, schemas)
            options = {name: shapes.of_block(schemas[name].block) for name in needed}
            scores = {name: names.likeness(shape, cls) for name, shape in options.items()}
            best = max((name for name in scores if scores[name] >= needed[name]), key=scores.__getitem__, default=None)
            if best is None:
                raise BridgeError(f"The sandbox's Terraform provider has nothing that matches {token}.")
            self._kinds[token] = Kind(best, Node(options[best], cls))
        return self._kinds[token]

    def acquire(self, config: Object) -> Terraform:
        key = json.dumps(config, sort_keys=True)
        with self._lock:
            provider = self._running.pop(key, None)
            if provider is None or not provider.alive():
                provider, self._spare = self._spare or self._launch(), None
                try:
                    provider.configure(config)
                except BridgeError:
                    provider.stop()
                    raise
            self._running[key] = provider
            self._users[provider] += 1
            self._trim()
            return provider

    def release(self, provider: Terraform) -> None:
        with self._lock:
            self._users[provider] -= 1
            self._trim()

    def _trim(self) -> None:
        idle = [key for key, provider in self._running.items() if not self._users[provider]]
        for key in idle[: max(0, len(self._running) - MOST_KEPT)]:
            self._running.pop(key).stop()
