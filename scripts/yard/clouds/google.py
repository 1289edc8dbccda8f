"""Google's JSON APIs, as the user whom gcloud has signed in. `kubectl` on GKE acts as the same one."""

import json
import shutil
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import getproxies_environment, proxy_bypass

import urllib3

from gpuyard.errors import Refusal

ADDRESS = "https://{service}.googleapis.com"
# Every call either reads, or writes an object that is named by its content.
RETRIES = urllib3.Retry(
    8, connect=2, status_forcelist=[429, 500, 502, 503], allowed_methods=None, backoff_factor=0.5, raise_on_status=False
)
TOKEN_SECONDS = 120


class Google:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._token, self._token_until = "", 0.0
        proxy = None if proxy_bypass("storage.googleapis.com") else getproxies_environment().get("https")
        self._pool = urllib3.ProxyManager(proxy, maxsize=8) if proxy else urllib3.PoolManager(maxsize=8)

    def call(
        self, service: str, method: str, path: str, body: bytes | dict[str, Any] | None = None, **query: str
    ) -> Any:
        return json.loads(self._request(service, method, path, body, query, streaming=False).data)

    def download(self, path: str, file: Path, **query: str) -> None:
        try:
            with (
                self._request("storage", "GET", path, None, query, streaming=True) as source,
                file.open("wb") as target,
            ):
                shutil.copyfileobj(source, target)
        except urllib3.exceptions.HTTPError as error:
            raise Refusal(f"The download of {file.name} broke off: {error}\nRun the command again.") from None

    def _request(
        self, service: str, method: str, path: str, body: Any, query: dict[str, str], *, streaming: bool
    ) -> Any:
        kind = "application/json" if isinstance(body, dict) else "application/octet-stream"
        try:
            response = self._pool.request(
                method,
                f"{ADDRESS.format(service=service)}/{path}?{urlencode(query)}",
                body=json.dumps(body) if isinstance(body, dict) else body,
                headers={"Authorization": f"Bearer {self._access_token()}", "Content-Type": kind},
                retries=RETRIES,
                timeout=urllib3.Timeout(connect=10, read=120),
                preload_content=not streaming,
            )
        except urllib3.exceptions.HTTPError as error:
            raise Refusal(f"Google's {service} API didn't answer: {getattr(error, 'reason', error)}") from None
        if response.status < 300:
            return response
        try:
            message = json.loads(response.data)["error"]["message"]
        except (ValueError, LookupError, TypeError):
            message = f"status {response.status}"
        fix = "\nOnly a team's `members` in the environment file reach its files and logs." * (response.status == 403)
        raise Refusal(f"Google's {service} API refused: {message}{fix}")

    def _access_token(self) -> str:
        if time.monotonic() >= self._token_until:
            command = ["gcloud", "auth", "print-access-token", "--quiet"]
            try:
                done = subprocess.run(command, env=self._variables, capture_output=True, text=True, check=False)
            except OSError:
                raise Refusal("gcloud isn't on PATH. Install it, and run `gcloud auth login`.") from None
            if done.returncode:
                raise Refusal(f"gcloud has no credentials. Run `gcloud auth login`.\n{done.stderr.strip()}")
            self._token, self._token_until = done.stdout.strip(), time.monotonic() + TOKEN_SECONDS
        return self._token
