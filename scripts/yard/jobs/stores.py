"""Sends code to buckets, and fetches results from them. Addresses are whole URIs."""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

from gpuyard.errors import Refusal
from gpuyard.jobs.launcher.mirror import MANIFESTS
from gpuyard.jobs.launcher.s3 import MARK
from yard.clouds.google import Google
from yard.jobs.aws.teams import Teams


@dataclass(frozen=True)
class Stored:
    name: str
    """Its path, relative to the folder that was listed."""
    size: int
    copy_to: Callable[[Path], object]


class Store(Protocol):
    def has(self, uri: str) -> bool: ...

    def put(self, uri: str, content: bytes) -> None: ...

    def files(self, folder: str) -> Iterator[Stored]: ...


def split(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.partition("://")[2].partition("/")
    return bucket, key


class S3:
    def __init__(self, teams: Teams, team: str) -> None:
        self._teams, self._team = teams, team

    def has(self, uri: str) -> bool:
        """Whether an object exists. It lists, since a team's role can't tell a missing object from a denied one."""
        bucket, key = split(uri)
        return bool(self._call("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)["KeyCount"])

    def put(self, uri: str, content: bytes) -> None:
        bucket, key = split(uri)
        self._call("put_object", Bucket=bucket, Key=key, Body=content)

    def files(self, folder: str) -> Iterator[Stored]:
        """Yields the files that the launcher's manifests name or the job wrote itself, and never half a copy."""
        bucket, prefix = split(f"{folder.rstrip('/')}/")
        listed = self._teams.all(self._team, "s3", "list_objects_v2", "Contents", Bucket=bucket, Prefix=prefix)
        objects = {each["Key"].removeprefix(prefix): each for each in sorted(listed, key=lambda o: o["LastModified"])}
        entries: dict[str, Any] = {}
        for name in [name for name in objects if name.startswith(f"{MANIFESTS}/")]:
            body = self._call("get_object", Bucket=bucket, Key=objects.pop(name)["Key"])["Body"].read()
            try:
                entries |= json.loads(body)["files"]
            except (ValueError, LookupError, TypeError):
                raise Refusal(f"{folder}/{name} is not a manifest of the launcher. Delete it.") from None
        for name, entry in entries.items():
            if "link" in entry:
                yield Stored(name, 0, partial(Path.symlink_to, target=entry["link"]))
            else:
                yield Stored(name, entry["size"], partial(self._download, bucket, prefix + name, entry["version"]))
        for name, each in objects.items():
            if (
                name not in entries
                and MARK not in self._call("head_object", Bucket=bucket, Key=each["Key"])["Metadata"]
            ):
                yield Stored(name, each["Size"], partial(self._download, bucket, each["Key"], None))

    def _download(self, bucket: str, key: str, version: str | None, file: Path) -> None:
        which = {"VersionId": version} if version else {}
        self._call("download_file", Bucket=bucket, Key=key, Filename=str(file), ExtraArgs=which)

    def _call(self, operation: str, **arguments: Any) -> Any:
        return self._teams.call(self._team, "s3", operation, **arguments)


class CloudStorage:
    def __init__(self, google: Google) -> None:
        self._google = google

    def has(self, uri: str) -> bool:
        bucket, key = split(uri)
        return "items" in self._google.call("storage", "GET", f"storage/v1/b/{bucket}/o", prefix=key, maxResults="1")

    def put(self, uri: str, content: bytes) -> None:
        bucket, key = split(uri)
        self._google.call("storage", "POST", f"upload/storage/v1/b/{bucket}/o", content, uploadType="media", name=key)

    def files(self, folder: str) -> Iterator[Stored]:
        bucket, prefix = split(f"{folder.rstrip('/')}/")
        query = {"prefix": prefix}
        while True:
            page = self._google.call("storage", "GET", f"storage/v1/b/{bucket}/o", None, **query)
            for each in page.get("items", ()):
                path = f"storage/v1/b/{bucket}/o/{quote(each['name'], safe='')}"
                download = partial(self._google.download, path, alt="media", generation=each["generation"])
                yield Stored(each["name"].removeprefix(prefix), int(each["size"]), download)
            if "nextPageToken" not in page:
                return
            query["pageToken"] = page["nextPageToken"]


class Folders:
    """The sandbox's Cloud Storage, in which a bucket is a folder."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def has(self, uri: str) -> bool:
        return self._root.joinpath(*split(uri)).exists()

    def put(self, uri: str, content: bytes) -> None:
        file = self._root.joinpath(*split(uri))
        file.parent.mkdir(parents=True, exist_ok=True)
        (draft := file.with_suffix(".partial")).write_bytes(content)
        draft.replace(file)

    def files(self, folder: str) -> Iterator[Stored]:
        top = self._root.joinpath(*split(folder))
        for file in (each for each in sorted(top.rglob("*")) if each.is_file()):
            yield Stored(str(file.relative_to(top)), file.stat().st_size, partial(shutil.copyfile, file))
