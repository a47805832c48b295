"""Files that hold keys, and that a running program may read at any moment."""

import tempfile
from pathlib import Path

from tenantry.kube.rest import fence


def write_private(path: Path, content: bytes) -> None:
    """For the owner alone, whole or not at all, and untouched if it is already right."""
    if path.exists() and path.read_bytes() == content:
        return
    fence.check()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    Path(file.name).replace(path)
