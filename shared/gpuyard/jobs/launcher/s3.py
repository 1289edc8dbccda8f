"""As much of S3 as the launcher needs, called with the container's role. An image may have no AWS SDK."""

from __future__ import annotations

import os
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path
from typing import Any, BinaryIO, Callable, Iterator  # noqa: UP035
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree

from .common import Failure
from .role import signed

PART_BYTES, MOST_PARTS, BLOCK_BYTES = 64 << 20, 10_000, 1 << 20
STREAMS, TRIES = 8, 6
MARK = "gpuyard-copy"
"""In the metadata of each file that is copied, which tells it from what the job itself puts in S3."""


class Bucket:
    """Keys are relative to the `s3://` address that is given."""

    def __init__(self, address: str) -> None:
        self.address = address.rstrip("/")
        self._name, _, folder = self.address[len("s3://") :].partition("/")
        self._prefix = f"{folder}/" if folder else ""
        # Not AWS_ENDPOINT_URL, which a job may set for storage of its own.
        self._endpoint = urlsplit(os.environ["GPUYARD_LAUNCHER"])
        self._parts = ThreadPoolExecutor(STREAMS)

    def has(self, key: str) -> bool:
        """Whether an object exists. It lists, since to a narrow role a missing object looks like a denied one."""
        answer = self._call("GET", None, {"list-type": "2", "prefix": self._prefix + key, "max-keys": "1"})[1]
        return ElementTree.fromstring(answer).findtext(".//{*}Key") == self._prefix + key

    def read(self, key: str) -> bytes:
        return self._call("GET", key)[1]

    def write(self, key: str, content: bytes) -> None:
        self._call("PUT", key, body=lambda: iter([content]), size=len(content))

    def delete(self, key: str) -> None:
        self._call("DELETE", key)

    def upload(self, key: str, file: Path, size: int) -> dict[str, Any]:
        """Gives what `download` needs to get these very bytes, whatever is written under the key later."""

        def put(start: int, length: int, query: dict[str, str]) -> Any:
            return self._call("PUT", key, query, lambda: _blocks(file, start, length), length, {} if query else mark)[0]

        mark = {f"x-amz-meta-{MARK}": "true"}
        if size <= PART_BYTES:
            headers = put(0, size, {})
            return {"version": headers.get("x-amz-version-id"), "etag": headers["ETag"]}
        step = max(PART_BYTES, -(-size // MOST_PARTS))
        begun = ElementTree.fromstring(self._call("POST", key, {"uploads": ""}, more=mark)[1])
        upload = {"uploadId": begun.findtext("{*}UploadId", "")}

        def part(start: int) -> str:
            number = start // step + 1
            tag = put(start, min(step, size - start), {**upload, "partNumber": str(number)})["ETag"]
            return f"<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag></Part>"

        parts = "".join(self._parts.map(part, range(0, size, step)))
        whole = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
        headers, answer = self._call("POST", key, upload, lambda: iter([whole]), len(whole))
        # This call can fail after it has answered 200.
        if not (tag := ElementTree.fromstring(answer).findtext("{*}ETag")):
            raise Failure(f"S3 didn't finish {self.address}/{key}: {answer[:300]!r}")
        return {"version": headers.get("x-amz-version-id"), "etag": tag}

    def download(self, key: str, file: Path, entry: dict[str, Any]) -> None:
        query = {"versionId": entry["version"]} if entry["version"] else {}

        def part(start: int) -> None:
            wanted = {"range": f"bytes={start}-{min(start + PART_BYTES, entry['size']) - 1}", "if-match": entry["etag"]}
            with file.open("r+b") as target:
                self._call("GET", key, query, more=wanted, into=(target, start))

        file.write_bytes(b"")
        list(self._parts.map(part, range(0, entry["size"], PART_BYTES)))

    def copy_to(self, key: str, file: Path) -> None:
        with file.open("wb") as target:
            self._call("GET", key, into=(target, 0))

    def _call(
        self,
        method: str,
        key: str | None,
        query: dict[str, str] | None = None,
        body: Callable[[], Iterator[bytes]] | None = None,
        size: int = 0,
        more: dict[str, str] | None = None,
        into: tuple[BinaryIO, int] | None = None,
    ) -> tuple[Any, bytes]:
        path = quote(os.fsencode(f"/{self._name}" + ("" if key is None else f"/{self._prefix}{key}")))
        asked = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted((query or {}).items()))
        url = f"{self._endpoint.scheme}://{self._endpoint.netloc}{path}" + (f"?{asked}" if asked else "")
        sized = {"Content-Length": str(size), "Content-Type": "application/octet-stream"} if body else {}
        for tried in range(TRIES):
            time.sleep((2**tried - 1) / 4)
            try:
                headers = {**signed("s3", method, url, more or {}), **sized}
                request = urllib.request.Request(url, body() if body else None, headers, method=method)
                with urllib.request.urlopen(request, timeout=60) as response:
                    return response.headers, _received(response, *into) if into else response.read()
            except HTTPError as error:
                reason = f"{error.code} {error.read(300).decode(errors='replace')}"
                if error.code < 500 and "RequestTimeout" not in reason:
                    break
            except (OSError, HTTPException) as error:
                reason = str(error)
        raise Failure(f"{method} of {self.address}/{key or ''} failed: {reason}")


def _blocks(file: Path, start: int, length: int) -> Iterator[bytes]:
    with file.open("rb") as source:
        source.seek(start)
        while length:
            if not (block := source.read(min(length, BLOCK_BYTES))):
                raise Failure(f"{file.name} shrank while it was being copied")
            length -= len(block)
            yield block


def _received(response: Any, target: BinaryIO, start: int) -> bytes:
    target.seek(start)
    while block := response.read(BLOCK_BYTES):
        target.write(block)
    if response.length:
        raise OSError("the connection broke")
    return b""
