"""Versions of Kubernetes in a form that compares, from their names or an image's tag."""

import re


def release_of(text: str | None) -> tuple[int, ...] | None:
    found = re.search(r"v?(\d+)\.(\d+)\.(\d+)", (text or "").rpartition(":")[2])
    return tuple(map(int, found.groups())) if found else None
