"""Gives workers the dev node's images.

Unpacking them takes longer than all else, so that is done once, into a store of containerd's that
is kept for the purpose. A new worker's store is made of hard links to that one.
"""

import asyncio
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from tenantry.dev.embedded.folder import DevFolder
from tenantry.dev.node import layout, namespaces
from tenantry.dev.node.commands import run
from tenantry.dev.worker.folder import WorkerFolder, workers_of
from tenantry.kube.problems import Problem
from tenantry.programs.files import write_private

_IMAGES = ("ctr", "--namespace=k8s.io", "images")
_CONTAINED = ("unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child")
# Runs a command beside a containerd that has this store, and that ends with the command.
_WITH_STORE = """set -e
cd "$1"; config=$2; shift 2
mount -t tmpfs tmpfs /run
containerd --config="$config" --root="$PWD/store" > containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do kill -0 $!; sleep 0.05; done
"$@"
kill $!; wait"""


async def seed_store(worker: WorkerFolder) -> None:
    """Before its containerd starts. Call it with `lock` held."""
    seed = worker.cluster.node / "worker-images"
    seed.mkdir(exist_ok=True)
    config = str(layout.packaged("containerd-store.toml"))
    launcher = (*_CONTAINED, "sh", "-c", _WITH_STORE, "sh", str(seed), config)
    await _update(worker.cluster, await _on_the_node(worker.cluster), seed, launcher)
    store = worker.node / "containerd"
    worker.node.mkdir()
    await run("cp", "--archive", "--link", seed / "store", store, what="copying the images")
    # The only files that containerd changes in place.
    for database in store.glob("*/*.db"):
        database.unlink()
        await asyncio.to_thread(
            shutil.copy2, seed / "store" / database.relative_to(store), database
        )
    shutil.copy(_receipt(seed), _receipt(worker.path))


async def share_images(cluster: DevFolder) -> None:
    """Running workers get those that the dev node has got since."""
    if not workers_of(cluster):
        return
    with lock(cluster):
        wanted = await _on_the_node(cluster)
        for worker in workers_of(cluster):
            try:
                await _update(
                    cluster, wanted, worker.path, namespaces.launcher(worker, mounts=True)
                )
            except Problem:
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


async def _update(
    cluster: DevFolder, wanted: Mapping[str, str], folder: Path, launcher: Sequence[str]
) -> None:
    receipt = _receipt(folder)
    present = json.loads(receipt.read_bytes()) if receipt.exists() else {}
    if missing := [name for name, digest in wanted.items() if present.get(name) != digest]:
        archive, node = folder / "images.tar", namespaces.launcher(cluster, mounts=True)
        try:
            await run(*node, *_IMAGES, "export", archive, *missing, what="exporting images")
            await run(*launcher, *_IMAGES, "import", archive, what="importing images")
        finally:
            archive.unlink(missing_ok=True)
        write_private(receipt, json.dumps(wanted).encode())


def _receipt(folder: Path) -> Path:
    return folder / "images.json"
