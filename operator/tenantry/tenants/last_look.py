"""What is settled with a tenant's API where the syncer cannot: before its end, or without one."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tenantry.kube import clock, kinds
from tenantry.kube.client import Client
from tenantry.kube.connection import Connection, from_inline
from tenantry.kube.objects import Key, dig, secret_data
from tenantry.kube.problems import NotYet, Transient, Unreachable
from tenantry.kube.subject import Subject
from tenantry.manager.context import ControllerContext
from tenantry.tenants.credentials import ADMIN
from tenantry.tenants.names import NATIVE, Phase
from tenantry.tenants.provisioners.chosen import ChosenProvisioner
from tenantry.tenants.syncer import claims, removal, retention
from tenantry.tenants.syncer.copies import Copy
from tenantry.tenants.syncer.translate import storage

log = logging.getLogger(__name__)

_READ_FOR = "tenantry.dev/policy-read-for"
"""On a host's claim, with the time of the tenant's deletion. Later passes find its API gone."""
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
        unread = [claim for claim in held if claim.note(_READ_FOR) != moment]
        # One that sleeps was read before it stopped.
        if dig(tenant.obj, "status", "phase") != Phase.SLEEPING:
            is_stopping = "sleep" in tenant.obj["status"]
            await self._settle(root, unread, patience=0 if is_stopping else _PATIENCE)
        for claim in held:
            await retention.settle(self._client, claim, None)
        for claim in unread:
            patch = {"metadata": {"uid": claim.uid, "annotations": {_READ_FOR: moment}}}
            await self._client.patch(kinds.CLAIMS, claim.key, patch)

    async def before_stop(self, root: str) -> None:
        """It may be deleted before it ever serves again. One that is broken stops all the same."""
        if self._provisioner.name == NATIVE:
            await self._settle(root, await removal.claims_of(self._client, root), patience=0)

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

    async def _settle(self, root: str, held: list[Copy], *, patience: float) -> None:
        """A broken tenant must not be here for ever, so in the end the host's records count."""
        if not (bound := [claim for claim in held if storage.shown_as(claim.obj)]):
            return
        try:
            async with self.client_of(root) as tenant:
                wishes = [await retention.wish_for(tenant, claim) for claim in bound]
        except Transient as problem:
            since = self._silent_since.setdefault(root, clock.monotonic())
            if clock.monotonic() - since < patience:
                message = f"waiting to read which of its volumes are marked Retain: {problem}"
                raise NotYet("ReadingVolumes", message, retry_in=2) from None
            log.warning("The volumes of %s keep the policies last seen: %s", root, problem)
        else:
            for claim, wish in zip(bound, wishes, strict=True):
                await retention.settle(self._client, claim, wish)
        self._silent_since.pop(root, None)
