"""Gives workers the dev node's images.

Unpacking them again would take longer than all else. So a new worker's store is made of hard links
to the node's, and then loses the node's containers.
"""

import asyncio
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from tenantry.dev.embedded.folder import DevFolder
from tenantry.dev.node import layout, namespaces
from tenantry.dev.node.commands import run
from tenantry.dev.worker.folder import WorkerFolder, workers_of
from tenantry.kube.problems import Problem, Transient
from tenantry.programs.files import write_private

_IMAGES = ("ctr", "--namespace=k8s.io", "images")
_CONTAINED = ("unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child")
_CONTENT = "io.containerd.content.v1.content/blobs"
_SNAPSHOTS = "io.containerd.snapshotter.v1.overlayfs/snapshots"
_FORGET_CONTAINERS = """set -e
mount -t tmpfs tmpfs /run
containerd --config="$1" --root="$2" --log-level=error &
until [ -S /run/containerd/containerd.sock ]; do kill -0 $!; sleep 0.02; done
export CONTAINERD_NAMESPACE=k8s.io
ctr containers list --quiet | xargs --no-run-if-empty ctr containers delete --keep-snapshot
kill $!; wait"""


async def seed_store(worker: WorkerFolder) -> None:
    """Before its containerd starts. Call it with `lock` held."""
    source, store = worker.cluster.node / "containerd", worker.node / "containerd"
    wanted = await _on_the_node(worker.cluster)
    # In this order, the store gets no snapshot that is newer than its databases.
    snapshots = [f"{_SNAPSHOTS}/{path.name}" for path in (source / _SNAPSHOTS).iterdir()]
    for database in source.glob("*/*.db"):
        write_private(store / database.relative_to(source), _at_rest(database))
    linking = await asyncio.to_thread(
        subprocess.run,
        ["cp", "--archive", "--link", "--parents", _CONTENT, *snapshots, str(store)],
        cwd=source,
        env={"PATH": os.environ["PATH"], "LC_ALL": "C"},
        capture_output=True,
        text=True,
    )
    # The files of the node's containers come and go meanwhile.
    for line in linking.stderr.splitlines():
        if not line.endswith("No such file or directory"):
            raise Transient("CommandFailed", f"cannot copy the node's images: {line}")
    config = layout.packaged("containerd-store.toml")
    await run(*_CONTAINED, "sh", "-c", _FORGET_CONTAINERS, "sh", config, store, what="containerd")
    write_private(_receipt(worker), json.dumps(wanted).encode())


async def share_images(cluster: DevFolder) -> None:
    """Running workers get those that the dev node has got since."""
    if not workers_of(cluster):
        return
    with lock(cluster):
        wanted = await _on_the_node(cluster)
        for worker in workers_of(cluster):
            try:
                await _update(worker, wanted)
            except (Problem, OSError):
                if namespaces.find(worker):
                    raise


def lock(cluster: DevFolder) -> FileLock:
    """Held while a worker is made, or given images."""
    return FileLock(cluster.node / "workers.lock")


async def _on_the_node(cluster: DevFolder) -> dict[str, str]:
    """From each name to its digest."""
    listed = await run(*namespaces.launcher(cluster, mounts=True), *_IMAGES, "list")
    rows = (line.split() for line in listed.splitlines()[1:])
    return {name: digest for name, _, digest, *_ in rows if "sha256:" not in name}


async def _update(worker: WorkerFolder, wanted: Mapping[str, str]) -> None:
    present = json.loads(_receipt(worker).read_bytes())
    if missing := [name for name, digest in wanted.items() if present.get(name) != digest]:
        archive = worker.path / "images.tar"
        node, own = (namespaces.launcher(each, mounts=True) for each in (worker.cluster, worker))
        try:
            await run(*node, *_IMAGES, "export", archive, *missing, what="exporting images")
            await run(*own, *_IMAGES, "import", archive, what="importing images")
        finally:
            archive.unlink(missing_ok=True)
        write_private(_receipt(worker), json.dumps(wanted).encode())


def _at_rest(file: Path) -> bytes:
    """As it was between two writes."""
    while (content := file.read_bytes()) != file.read_bytes():
        pass
    return content


def _receipt(worker: WorkerFolder) -> Path:
    return worker.path / "images.json"
