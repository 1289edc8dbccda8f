"""Tells whether an image's name is pinned, so that every pull gets the same image."""

import re

PINNING_RULE = "images-are-pinned"
MOVING_TAG = re.compile(r"(.*[-_.])?latest([-_.].*)?|main|master|nightly|stable|edge|dev|develop", re.IGNORECASE)


def is_pinned(image: str) -> bool:
    tag = image.rpartition("/")[2].partition(":")[2]
    return "@" in image or not MOVING_TAG.fullmatch(tag or "latest")
