"""A proxy between a program and the engine's resource monitor."""

import threading
from collections.abc import Callable
from typing import Any

from pulumi.runtime.proto.resource_pb2 import ReadResourceRequest, RegisterResourceRequest


class Relay:
    """Lets a dry run and the program share a provider or a read, which the engine takes only once."""

    def __init__(self, monitor: Any) -> None:
        self.before_registering: Callable[[RegisterResourceRequest], None] = lambda _: None
        self._monitor = monitor
        self._answers: dict[tuple[str, str, str], Any] = {}
        self._one_at_a_time = threading.Lock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._monitor, name)

    def RegisterResource(self, request: RegisterResourceRequest) -> Any:
        self.before_registering(request)
        # Taken out, so that the engine still refuses a resource that the program declares twice.
        return self._answers.pop(_key(request), None) or self._monitor.RegisterResource(request)

    def ReadResource(self, request: ReadResourceRequest) -> Any:
        return self._once(self._monitor.ReadResource, request)

    def register_early(self, request: RegisterResourceRequest) -> Any:
        return self._once(self._monitor.RegisterResource, request)

    def _once(self, call: Callable[[Any], Any], request: Any) -> Any:
        with self._one_at_a_time:
            if _key(request) not in self._answers:
                self._answers[_key(request)] = call(request)
            return self._answers[_key(request)]


def _key(request: ReadResourceRequest | RegisterResourceRequest) -> tuple[str, str, str]:
    return request.parent, request.type, request.name
