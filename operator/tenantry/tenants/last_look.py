"""What is settled with a tenant's API where the syncer cannot: before its end, or without one."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from tenantry.kube import clock, kinds
from tenantry.kube.client import Client
from tenantry.kube.connection import Connection, from_inline
from tenantry.kube.objects import Key, dig, secret_data
from tenantry.kube.problems import NotYet, Transient, Unreachable
from tenantry.kube.subject import Subject
from tenantry.manager.context import ControllerContext
from tenantry.tenants.credentials import ADMIN
from tenantry.tenants.names import NATIVE, VOLUMES_RETAINED, Phase
from tenantry.tenants.provisioners.chosen import ChosenProvisioner
from tenantry.tenants.retained import RETAIN
from tenantry.tenants.syncer import claims, removal, retention
from tenantry.tenants.syncer.copies import Copy
from tenantry.tenants.syncer.translate import storage

_READ_FOR = "tenantry.dev/policy-read-for"
"""On a host's claim: the deletion or the sleep before which its volume's policy was read."""
_PATIENCE = 60


class LastLook:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._client = context.client
        self._provisioner = context.shared(ChosenProvisioner)
        self._silent_since: dict[str, float] = {}
        self._released: set[str] = set()

    async def before_deletion(self, tenant: Subject, root: str) -> None:
        """Its volumes may have been marked Retain a moment ago, or while no operator ran."""
        moment = dig(tenant.obj, "metadata", "deletionTimestamp")
        if self._provisioner.name != NATIVE or not moment:
            return
        held = await removal.claims_of(self._client, root)
        # Later passes find its API gone.
        unread = [claim for claim in held if claim.note(_READ_FOR) != moment]
        if "sleep" in tenant.status:
            unread = [claim for claim in unread if claim.note(_READ_FOR) != _sleep_of(tenant)]
        try:
            if _bound(unread) and tenant.status.get("phase") == Phase.SLEEPING:
                raise Unreachable("it was stopped before they could be read")
            await self._read_policies(root, unread)
        except Transient as problem:
            await self._retain_in_doubt(tenant, root, _bound(unread), problem)
        self._silent_since.pop(root, None)
        for claim in held:
            await retention.settle(self._client, claim, None)
        await self._note_read(unread, moment)

    async def before_stop(self, tenant: Subject, root: str) -> None:
        """It may be deleted before it ever serves again. One that is broken stops all the same."""
        if self._provisioner.name == NATIVE:
            held = await removal.claims_of(self._client, root)
            with suppress(Transient):
                await self._read_policies(root, held)
                await self._note_read(held, _sleep_of(tenant))

    async def without_syncer(self, root: str, connection: Connection) -> None:
        """Our finalizer would hold its claims for ever. Those that it deletes now are kept."""
        if root not in self._released:
            async with self._context.client_builder(connection) as tenant:
                was_held = await claims.release_claims(tenant)
            if was_held:  # The syncer may have been stopping only just then.
                self._provisioner.control_plane_changed(root)
            else:
                self._released.add(root)

    def forget(self, root: str) -> None:
        self._released.discard(root)

    @asynccontextmanager
    async def client_of(self, root: str) -> AsyncIterator[Client]:
        if (admin := await self._client.get(kinds.SECRETS, Key(root, ADMIN))) is None:
            raise Unreachable(f"there is no Secret {root}/{ADMIN}")
        connection = from_inline(secret_data(admin)[ADMIN], source=ADMIN)
        async with self._context.client_builder(connection) as client:
            yield client

    async def _read_policies(self, root: str, held: list[Copy]) -> None:
        if bound := _bound(held):
            async with self.client_of(root) as tenant:
                for claim in bound:
                    await retention.settle_as_marked(self._client, tenant, claim)

    async def _retain_in_doubt(
        self, tenant: Subject, root: str, bound: list[Copy], problem: Transient
    ) -> None:
        """A broken tenant must not be here for ever, but any of its volumes may be marked."""
        since = self._silent_since.setdefault(root, clock.monotonic())
        if "sleep" not in tenant.status and clock.monotonic() - since < _PATIENCE:
            message = f"waiting to read which of its volumes are marked Retain: {problem}"
            raise NotYet("ReadingVolumes", message, retry_in=2) from None
        for claim in bound:
            await retention.settle(self._client, claim, RETAIN)
        message = (
            f"all its volumes stay, since their reclaim policies cannot be read ({problem});"
            " `tenantry status` lists them"
        )
        await tenant.emit(VOLUMES_RETAINED, message, warning=True)

    async def _note_read(self, held: list[Copy], occasion: str) -> None:
        for claim in held:
            if claim.note(_READ_FOR) != occasion:
                patch = {"metadata": {"uid": claim.uid, "annotations": {_READ_FOR: occasion}}}
                await self._client.patch(kinds.CLAIMS, claim.key, patch)


def _bound(held: list[Copy]) -> list[Copy]:
    return [claim for claim in held if storage.shown_as(claim.obj)]


def _sleep_of(tenant: Subject) -> str:
    return f"sleep after {tenant.status.get('wokeAt', 'its creation')}"
