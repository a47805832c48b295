"""Claims and volumes under the `syncing` fixture, with the test as the host's provisioner."""

from contextlib import suppress

import pytest

from tenantry.clusters.copies.removal import FINALIZER
from tenantry.clusters.copies.retained import POLICY
from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tenantry.kube.problems import ApiError
from tenantry.kube.rest.client import Selection
from tenantry.syncer.storage.translate import DEFAULT_CLASS, PUBLIC
from tests.support.syncing import until
from tests.support.workloads import claim

_PROVISIONER = "example.com/disks"
DOOMED, RETAINED, IN_USE = ("Released", "Delete"), ("Released", "Retain"), ("Bound", "Delete")
"""A provisioner would delete the first."""


@pytest.fixture
async def disks(syncing, namespace):
    """Not started yet. The VirtualCluster is in `namespace`, alone."""
    syncing.obj["metadata"]["namespace"] = namespace
    disks = Disks(syncing)
    yield disks
    await syncing.stop()
    for volume in await syncing.host.list(Selection(kinds.VOLUMES, labels=disks.name)):
        await vanish(syncing.host, kinds.VOLUMES, Key.of(volume))
    await vanish(syncing.host, kinds.STORAGE_CLASSES, Key("", disks.name))


async def vanish(client, resource, key):
    """With no moment in which it is being deleted."""
    with suppress(ApiError):
        await client.patch(resource, key, {"metadata": {"finalizers": None}})
        await client.request("DELETE", resource.path(key))
        await client.patch(resource, key, {"metadata": {"finalizers": None}})
    assert await client.get(resource, key) is None


class Disks:
    def __init__(self, syncing):
        self.syncing, self.host, self.tenant = syncing, syncing.host, syncing.tenant
        self.name = syncing.namespace
        """Of the StorageClass."""
        self._policy = "Delete"

    async def start(self, *, policy="Delete", mode="Immediate", is_default=False, **workloads):
        self._policy = policy
        notes = {DEFAULT_CLASS: "true"} if is_default else {}
        published = kinds.STORAGE_CLASSES.new(
            Key("", self.name),
            metadata={"labels": {PUBLIC: "true"}, "annotations": notes},
            provisioner=_PROVISIONER,
            reclaimPolicy=policy,
            volumeBindingMode=mode,
        )
        await self.host.create(kinds.STORAGE_CLASSES, published)
        await self.syncing.start(**workloads)

    async def ask(self, name, **spec):
        wanted = claim(name, **{"storageClassName": self.name} | spec)
        return await self.syncing.create(kinds.CLAIMS, wanted)

    async def new(self, name, **spec):
        """A claim with a new volume, whose name it returns."""
        await self.ask(name, **spec)
        volume = await self.provision(name)
        assert await self.bound(name) == (volume, volume)
        return volume

    async def provision(self, name):
        async def unbound():
            copy = await self.syncing.copy(kinds.CLAIMS, name)
            return copy and "volumeName" not in copy["spec"] and copy

        copy = await until(unbound)
        metadata, spec = copy["metadata"], copy["spec"]
        key = Key("", f"pvc-{metadata['uid']}")
        marks = {
            "labels": {self.name: ""},
            "annotations": {"pv.kubernetes.io/provisioned-by": _PROVISIONER},
        }
        volume = {
            "storageClassName": self.name,
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "claimRef": {field: metadata[field] for field in ("namespace", "name", "uid")},
            "csi": {"driver": "disks.example.com", "volumeHandle": key.name},
            POLICY: self._policy,
        }
        await self.host.create(kinds.VOLUMES, kinds.VOLUMES.new(key, metadata=marks, spec=volume))
        return key.name

    async def bound(self, name):
        """Waits for both sides, and returns the volume's names in the tenant and on the host."""

        async def check():
            sides = [await get(kinds.CLAIMS, name) for get in (self.syncing.get, self.syncing.copy)]
            if any(dig(side, "status", "phase") != "Bound" for side in sides):
                return None
            original, copy = (side["metadata"] for side in sides)
            is_its_own = copy["annotations"]["tenancy.x-k8s.io/uid"] == original["uid"]
            return is_its_own and tuple(side["spec"]["volumeName"] for side in sides)

        return await until(check)

    async def delete(self, name):
        await self.tenant.delete_object(kinds.CLAIMS, await self.syncing.get(kinds.CLAIMS, name))

    async def lose(self, name):
        """As a restore of an older snapshot would. The syncer must be stopped."""
        lost = await self.syncing.get(kinds.CLAIMS, name)
        await vanish(self.tenant, kinds.CLAIMS, Key.of(lost))
        if volume := lost["spec"].get("volumeName"):
            await vanish(self.tenant, kinds.VOLUMES, Key("", volume))

    async def save(self, name):
        saved = await self.syncing.get(kinds.CLAIMS, name)
        assert FINALIZER in saved["metadata"]["finalizers"]
        return saved, await self.tenant.get(kinds.VOLUMES, Key("", saved["spec"]["volumeName"]))

    async def bring_back(self, saved, *, made_by=None):
        """As a restore would, but with new UIDs. The syncer must be stopped."""
        old_claim, old_volume = (
            {**obj, "metadata": obj["metadata"] | {"resourceVersion": None, "managedFields": None}}
            for obj in saved
        )
        if made_by:
            old_volume["metadata"]["labels"] = {"tenantry.dev/tenant": made_by}
        new = await self.tenant.create(kinds.CLAIMS, old_claim)
        old_volume["spec"]["claimRef"]["uid"] = new["metadata"]["uid"]
        await self.tenant.create(kinds.VOLUMES, old_volume)

    async def patch(self, volume, **spec):
        await self.tenant.patch(kinds.VOLUMES, Key("", volume), {"spec": spec})

    async def mark(self, volume, policy):
        await self.patch(volume, **{POLICY: policy})

    async def on_host(self, volume, state):
        """Waits for its phase and its reclaim policy."""
        return await _reaches(self.host, volume, state)

    async def in_tenant(self, volume, state):
        """None waits for it to go."""
        return await _reaches(self.tenant, volume, state)

    async def warned(self, name, says):
        async def check():
            return any(says in message for message in await self.syncing.warnings(name))

        await until(check)

    async def notice(self, condition):
        return await until(lambda: self.syncing.notices.get(condition))


async def _reaches(client, name, state):
    seen = []

    async def check():
        volume = await client.get(kinds.VOLUMES, Key("", name))
        seen[:] = [volume and (dig(volume, "status", "phase"), volume["spec"][POLICY])]
        return seen == [state] and [volume]

    try:
        return (await until(check))[0]
    except TimeoutError:
        raise AssertionError(f"{name} is {seen[0]}, and not {state}") from None
