"""The kubelet's log endpoint, which the API server calls for `kubectl logs`."""

import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from yard_sandbox.kube.api import LOOPBACK
from yard_sandbox.kube.credentials import Credentials

Finder = Callable[[str, str, str], tuple[Path, Callable[[], bool]] | None]
"""Takes a namespace, pod and container, and returns the log and whether it may still grow."""


def append(log: Path, line: bytes) -> None:
    """Appends a line with its time. An empty one only makes the file."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab", buffering=0) as file:
        if line:
            file.write(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z ".encode() + line.removesuffix(b"\n") + b"\n")


def serve_logs(credentials: Credentials, find: Finder) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            address = urlsplit(self.path)
            route, *names = address.path.strip("/").split("/")
            found = find(*names) if route == "containerLogs" and len(names) == 3 else None
            if found is None or not found[0].exists():
                self.send_error(404, "The sandbox's node has no such log")
                return
            self.send_response(200)
            self.end_headers()
            with suppress(OSError):
                self._send(*found, parse_qs(address.query))

        def _send(self, path: Path, may_grow: Callable[[], bool], query: dict[str, list[str]]) -> None:
            tail, since = (query.get(name, [""])[0] for name in ("tailLines", "sinceTime"))

            def send(lines: Iterable[bytes]) -> None:
                recent = (line for line in lines if line >= since.removesuffix("Z").encode())
                stamped = query.get("timestamps") == ["true"]
                self.wfile.write(b"".join(line if stamped else line.partition(b" ")[2] for line in recent))

            with path.open("rb") as log:
                send(deque(log, int(tail)) if tail.isdecimal() else log)
                following = query.get("follow") == ["true"]
                while following:
                    following = may_grow()
                    time.sleep(0.1 if following else 0)
                    send(log)

        def log_message(self, format: str, *args: object) -> None:
            """Logs nothing."""

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=credentials.certificate)
    tls.load_cert_chain(credentials.certificate, credentials.key)
    tls.verify_mode = ssl.CERT_REQUIRED
    server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    return server
