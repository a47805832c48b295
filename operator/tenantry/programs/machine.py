"""This machine, as Go programs and images name it."""

import platform

_GO_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}


def architecture() -> str:
    return _GO_NAMES.get(platform.machine(), platform.machine())
