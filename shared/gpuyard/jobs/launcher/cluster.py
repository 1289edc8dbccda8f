"""The Kubernetes API, as the worker's own pod. GPUYARD_CLUSTER is the folder that holds its token."""

from __future__ import annotations

import json
import os
import ssl
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

TOKEN, AUTHORITY = "token", "ca.crt"
ANSWER_SECONDS = 5
TROUBLE = (OSError, HTTPException, ValueError, LookupError)
"""What a cluster that is down, or hasn't granted the launcher its rights, may cause."""


def is_there() -> bool:
    return "GPUYARD_CLUSTER" in os.environ and "KUBERNETES_SERVICE_HOST" in os.environ


def own_pod() -> Any:
    return call("GET", f"pods/{os.environ['GPUYARD_POD']}")


def call(method: str, path: str, body: Any = None, **query: str) -> Any:
    """Calls the API at `path` within the pod's namespace. A PATCH makes the object or replaces it."""
    folder = Path(os.environ["GPUYARD_CLUSTER"])
    # Python 3.13's default context refuses the authorities of many clusters.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(folder / AUTHORITY)
    headers = {
        # Read each time, since the kubelet renews it.
        "Authorization": f"Bearer {(folder / TOKEN).read_text().strip()}",
        "Content-Type": "application/apply-patch+yaml" if method == "PATCH" else "application/json",
    }
    group = "/apis/coordination.k8s.io/v1" if path.startswith("leases") else "/api/v1"
    address = f"{group}/namespaces/{os.environ['GPUYARD_NAMESPACE']}/{path}?{urlencode(query)}"
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    with closing(HTTPSConnection(host, port, timeout=ANSWER_SECONDS, context=tls)) as connection:
        connection.request(method, address, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        answer = json.load(response)
    if response.status >= 400:
        raise OSError(answer["message"])
    return answer
