"""A home of its own for each run of Helm, so that it finds nothing of the operator's."""

from pathlib import Path


def private_environment(home: Path) -> dict[str, str]:
    folders = ("CACHE_HOME", "CONFIG_HOME", "DATA_HOME", "PLUGINS")
    return {
        "HOME": str(home),
        "TMPDIR": str(home),
        "HELM_NO_PLUGINS": "1",
        **{f"HELM_{name}": str(home / name.lower()) for name in folders},
    }
