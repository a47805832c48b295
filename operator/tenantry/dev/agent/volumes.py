"""The default StorageClass's provisioner: a folder for each claim, for as long as it exists."""

import asyncio
import logging
import shutil
from http import HTTPStatus

from tenantry.controller.queue import WorkQueue
from tenantry.dev.node import layout
from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import CLAIMS, VOLUMES
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.problems import Problem, ignoring
from tenantry.kube.quantities import parse_quantity
from tenantry.kube.rest.client import Client, Selection
from tenantry.render.jinja import Templates

log = logging.getLogger(__name__)

PROVISIONER = "tenantry.dev/folder"
# The controller manager sets the first on a claim that no existing volume fits.
_ASKED = ("metadata", "annotations", "volume.kubernetes.io/storage-provisioner")
_MADE = ("metadata", "annotations", "pv.kubernetes.io/provisioned-by")
_REQUEST = ("spec", "resources", "requests", "storage")


async def provide_volumes(client: Client, node: str) -> None:
    """Of several nodes, the quickest gets the volume."""
    claims, volumes = Informer(client, Selection(CLAIMS)), Informer(client, Selection(VOLUMES))
    # Only a claim's key has a namespace, so one queue serves both.
    queue: WorkQueue[Key] = WorkQueue()
    async with asyncio.TaskGroup() as tasks:
        for informer in (claims, volumes):
            informer.subscribe(lambda key, old, new: queue.add(key))
            tasks.create_task(informer.run())
        while True:
            key = await queue.get()
            try:
                if (claim := claims.objects.get(key)) and _wants_volume(claim):
                    await _create(client, claim, node)
                elif claim and _wants_more(claim):
                    await _grow(client, claim)
                elif (volume := volumes.objects.get(key)) and _is_abandoned(volume, node):
                    await _delete(client, volume)
                queue.reset_backoff(key)
            except (Problem, OSError) as error:
                log.warning("Volume %s: %s", key, error)
                queue.add_with_backoff(key)
            queue.done(key)


def _wants_volume(claim: Object) -> bool:
    unbound = not claim["spec"].get("volumeName") and not is_deleting(claim)
    return unbound and dig(claim, *_ASKED) == PROVISIONER


def _wants_more(claim: Object) -> bool:
    has = dig(claim, "status", "capacity", "storage")
    is_ours = dig(claim, *_ASKED) == PROVISIONER and dig(claim, "status", "phase") == "Bound"
    return is_ours and parse_quantity(dig(claim, *_REQUEST)) > parse_quantity(has)


def _node_of(volume: Object) -> str:
    [term] = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    return str(term["matchExpressions"][0]["values"][0])


def _is_abandoned(volume: Object, node: str) -> bool:
    return bool(
        dig(volume, *_MADE) == PROVISIONER
        and dig(volume, "status", "phase") == "Released"
        and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        and _node_of(volume) == node
    )


async def _create(client: Client, claim: Object, node: str) -> None:
    name = f"pvc-{claim['metadata']['uid']}"
    path = layout.VOLUMES / name
    # Root's, like a fresh disk: a pod that forgets its fsGroup must fail here too.
    path.mkdir(mode=0o755, exist_ok=True)
    values = {
        "name": name,
        "path": str(path),
        "claim": claim,
        "node": node,
        "provisioner": PROVISIONER,
    }
    with ignoring(HTTPStatus.CONFLICT):
        await client.create(VOLUMES, Templates.packaged("dev").render("volume.yaml.j2", values)[0])
    if (volume := await client.get(VOLUMES, Key("", name))) and _node_of(volume) != node:
        path.rmdir()


async def _grow(client: Client, claim: Object) -> None:
    """A folder has no size, so only the numbers change."""
    size = {"capacity": {"storage": dig(claim, *_REQUEST)}}
    await client.patch(VOLUMES, Key("", claim["spec"]["volumeName"]), {"spec": size})
    patch = {"metadata": {"uid": claim["metadata"]["uid"]}, "status": size}
    await client.patch(CLAIMS, Key.of(claim), patch, subresource="status")


async def _delete(client: Client, volume: Object) -> None:
    path = layout.VOLUMES / volume["metadata"]["name"]
    if path.exists():
        await asyncio.to_thread(shutil.rmtree, path)
    await client.delete_object(VOLUMES, volume)
