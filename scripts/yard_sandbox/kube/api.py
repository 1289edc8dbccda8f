"""A small client for the sandbox's API server. The official one takes longer to import than a preview takes."""

import http.client
import json
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

Object = dict[str, Any]

LOOPBACK = "127.0.0.1"
MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"


class ApiError(Exception):
    """The API server refused a request, or (with status 0) did not answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, kubeconfig: Path) -> None:
        try:
            config = json.loads(kubeconfig.read_text())
            cluster = config["clusters"][0]["cluster"]
            self._token = config["users"][0]["user"]["token"]
            server = urlsplit(cluster["server"])
            self._tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        except (OSError, ValueError, LookupError) as error:
            raise ApiError(0, f"{kubeconfig} is not a sandbox's kubeconfig. Run `yard sandbox start`.") from error
        if server.hostname != LOOPBACK:
            raise ApiError(0, f"{kubeconfig} names {server.hostname}, and the sandbox talks only to {LOOPBACK}.")
        self.port = server.port
        self._discovered: dict[str, list[Object]] = {}

    def call(
        self, method: str, path: str, body: Object | None = None, content_type: str = "application/json", **query: str
    ) -> Object:
        with self._request(method, path, body, content_type, query, timeout=60) as response:
            answer: Object = json.load(response)
            return answer

    def find(self, path: str) -> Object | None:
        with tolerating(404):
            return self.call("GET", path)
        return None

    def items(self, path: str, **query: str) -> list[Object]:
        return list(self.call("GET", path, None, **query)["items"])

    def apply(self, path: str, body: Object, manager: str, **query: str) -> Object:
        return self.call("PATCH", path, body, APPLY_PATCH, fieldManager=manager, **query)

    def watch(self, path: str) -> Iterator[Object]:
        """Yields what there is, then each change until the server ends the stream."""
        present = self.call("GET", path)
        yield from ({"type": "ADDED", "object": item} for item in present["items"])
        query = {"watch": "true", "resourceVersion": present["metadata"]["resourceVersion"]}
        with self._request("GET", path, None, "application/json", query, timeout=None) as response:
            for line in response:
                yield json.loads(line)

    def is_ready(self) -> bool:
        with suppress(ApiError), self._request("GET", "/readyz", None, "application/json", {}, timeout=5):
            return True
        return False

    def describe_kind(self, api_version: str, kind: str) -> Object | None:
        """A kind's plural `name` and whether it is `namespaced`, or None if the cluster doesn't serve it."""
        for may_be_stale in (True, False):
            if not may_be_stale:
                self._discovered[api_version] = (self.find(_group_path(api_version)) or {}).get("resources", [])
            for resource in self._discovered.get(api_version, []):
                if resource["kind"] == kind and "/" not in resource["name"]:
                    return resource
        return None

    def path_of(self, manifest: Object) -> str:
        api_version, kind, metadata = manifest["apiVersion"], manifest["kind"], manifest["metadata"]
        resource = self.describe_kind(api_version, kind)
        if resource is None:
            raise ApiError(404, f"The sandbox's cluster serves no {kind} in {api_version}. Create its CRD first.")
        scope = f"/namespaces/{quote(metadata.get('namespace') or 'default', safe='')}" * resource["namespaced"]
        return f"{_group_path(api_version)}{scope}/{resource['name']}/{quote(metadata['name'], safe='')}"

    @contextmanager
    def _request(
        self, method: str, path: str, body: Object | None, content_type: str, query: dict[str, str], timeout: int | None
    ) -> Iterator[http.client.HTTPResponse]:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        # Apply patches are read as YAML, which has no surrogate-pair escapes.
        content = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        try:
            with closing(http.client.HTTPSConnection(LOOPBACK, self.port, timeout=timeout, context=self._tls)) as link:
                link.request(method, f"{path}?{urlencode(query)}", content, headers)
                response = link.getresponse()
                if response.status >= 400:
                    raise ApiError(response.status, _message_of(response.read()))
                yield response
        except (OSError, http.client.HTTPException) as error:
            raise ApiError(0, f"The sandbox's cluster did not answer ({error}). Run `yard sandbox start`.") from error


@contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


def namespaced(plural: str, namespace: str, name: str) -> str:
    """The path of an object of the core group."""
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/{plural}/{quote(name, safe='')}"


def _group_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _message_of(content: bytes) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(content)["message"])
    return content.decode(errors="replace").strip()
