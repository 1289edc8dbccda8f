"""The Kubernetes API as plain JSON, through the user's kubeconfig."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from gpuyard.errors import Refusal
from gpuyard.jobs.workloads import Manifest

PAGE = 500
GROUPS = {
    "jobs": "/apis/batch/v1",
    "leases": "/apis/coordination.k8s.io/v1",
    "workloads": "/apis/kueue.x-k8s.io/v1beta2",
    "localqueues": "/apis/visibility.kueue.x-k8s.io/v1beta2",
}
# A throttled request did nothing, so even a POST is safe to repeat.
RETRIES = urllib3.Retry(
    total=8, connect=2, read=False, other=0, status_forcelist=[429], allowed_methods=None, backoff_factor=0.5
)


class Denied(Refusal):
    """The caller isn't allowed to."""


class Missing(Refusal):
    """There is no such object."""


class Api:
    def __init__(self, variables: Mapping[str, str], context: str, login_hint: str) -> None:
        self._kubeconfig = variables.get("KUBECONFIG") or str(Path(variables.get("HOME", "~"), ".kube/config"))
        self._context = context
        self._hint = login_hint

    @property
    def kubectl_options(self) -> list[str]:
        return [f"--context={self._context}"]

    def call(self, method: str, path: str, body: Manifest | None = None, **query: str) -> Manifest:
        answer: Manifest = json.loads(self._request(method, path, body, query, streaming=False).data)
        return answer

    def items(self, path: str, **query: str) -> Iterator[Manifest]:
        query["limit"] = str(PAGE)
        while True:
            page = self.call("GET", path, None, **query)
            yield from page["items"]
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    def lines(self, path: str, **query: str) -> Iterator[str]:
        response = self._request("GET", path, None, query, streaming=True)
        unfinished = b""
        try:
            while chunk := response.read1(1 << 16):
                *whole, unfinished = (unfinished + chunk).split(b"\n")
                yield from (line.decode(errors="replace") for line in whole)
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(error) from None
        finally:
            response.close()
        if unfinished:
            yield unfinished.decode(errors="replace")

    @cached_property
    def _client(self) -> Any:
        from kubernetes import config

        try:
            connect: Any = config.new_client_from_config
            return connect(self._kubeconfig, self._context, persist_config=False)
        except Exception as error:  # The client passes on whatever YAML, files and TLS raise.
            reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
            raise Refusal(f'Your kubeconfig has no usable context "{self._context}": {reason}\n{self._hint}') from None

    def _request(self, method: str, path: str, body: Manifest | None, query: dict[str, str], *, streaming: bool) -> Any:
        settings = self._client.configuration
        # Asked each time, since the client renews a token that has expired.
        headers = {each["key"]: each["value"] for each in settings.auth_settings().values() if each["value"]}
        headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            response = self._client.rest_client.pool_manager.request(
                method,
                f"{settings.host}{path}?{urlencode(query)}",
                body=None if body is None else json.dumps(body),
                headers=headers,
                retries=RETRIES,
                timeout=urllib3.Timeout(connect=10, read=None if streaming else 60),
                preload_content=not streaming,
            )
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(error) from None
        if response.status < 400:
            return response
        try:
            message = json.loads(response.data)["message"]
        except (ValueError, LookupError, TypeError):
            message = f"status {response.status}"
        if response.status == 401:
            raise Refusal(f'The cluster "{self._context}" doesn\'t accept your credentials.\n{self._hint}')
        if response.status == 403:
            raise Denied(f"Kubernetes refused: {message}\nA team's `members` in the environment file may run its jobs.")
        raise (Missing if response.status == 404 else Refusal)(f"Kubernetes refused: {message}")

    def _unreachable(self, error: Exception) -> Refusal:
        return Refusal(f'The cluster "{self._context}" didn\'t answer: {getattr(error, "reason", error)}\n{self._hint}')


def path_of(namespace: str, plural: str, name: str = "") -> str:
    group = GROUPS.get(plural, "/api/v1")
    return f"{group}/namespaces/{namespace}/{plural}/{name}".rstrip("/")
