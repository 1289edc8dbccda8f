"""Fits a page of the manual to a repo that has neither gpuyard's source nor, perhaps, every project."""

import posixpath
import re
from collections.abc import Collection

ONLY_IN_THE_SOURCE = re.compile(r" ?<!-- source -->.*?<!-- /source -->", re.DOTALL)
RELATIVE_LINK = re.compile(r"\[(?P<text>[^][]+)\]\((?P<path>[^():#\s]+)(#[^()\s]*)?\)")


def fitted(name: str, page: str, files: Collection[str]) -> str:
    """Returns a page without what is about the source. A link to what isn't among `files` becomes its text."""

    def link(found: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), found["path"]))
        return found[0] if any(f"{file}/".startswith(f"{target}/") for file in files) else found["text"]

    shorter = RELATIVE_LINK.sub(link, ONLY_IN_THE_SOURCE.sub("", page))
    return re.sub(r"\n{3,}(?=#|\Z)", "\n\n", shorter).strip() + "\n"
