"""The CA by which tenants' API servers know the syncer, whichever replica they reach.

An API server reads it only when it starts, so it has to outlast the operator. It dials an address
and sends no name, so the syncer can show only one certificate, and all tenants share the CA.
"""

import asyncio
import logging
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from http import HTTPStatus

from tenantry.kube.cache.informer import Informer
from tenantry.kube.durations import now
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, encode_data, only, secret_data
from tenantry.kube.problems import ApiError
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.pki.certificates import KeyPair, new_authority

log = logging.getLogger(__name__)

SYNCER_CA = "syncer-ca"
_LIFETIME = timedelta(days=3650)
_REPLACED_BEFORE_ITS_END = timedelta(days=30)


class SyncerAuthority:
    """Nothing but the syncer's own certificate depends on it, so a lost one is made anew."""

    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._key = Key(context.settings.namespace, SYNCER_CA)
        self._watch: Informer | None = None
        self._making = asyncio.Lock()
        self._subscribers: list[Callable[[], None]] = []

    def subscribe(self, changed: Callable[[], None]) -> None:
        """It is called when what `current` has returned may no longer hold."""
        self._subscribers.append(changed)

    async def current(self) -> KeyPair:
        if self._watch is None:
            named = Selection(SECRETS, self._key.namespace, fields=f"metadata.name={SYNCER_CA}")
            self._watch = Informer(self._context.client, named, trim=_data_only)
            self._context.informers.run(self._watch)  # At once: a replica listens before it works.
            self._watch.subscribe(self._changed)
        await self._watch.wait_synced()
        if found := _usable(self._watch.objects.get(self._key)):
            return found
        async with self._making:
            live = await self._context.client.get(SECRETS, self._key)
            try:
                return _usable(live) or await self._make(live)
            except ApiError as error:
                if error.code == HTTPStatus.CONFLICT and (
                    made := _usable(await self._context.client.get(SECRETS, self._key))
                ):
                    return made
                raise

    async def _make(self, live: Object | None) -> KeyPair:
        """If another replica is quicker, the write fails."""
        authority = new_authority("tenantry-syncer", lifetime=_LIFETIME, now=now())
        client, data = self._context.client, encode_data(authority.to_data())
        if live:
            unchanged = only(live["metadata"], "resourceVersion")
            await client.patch(SECRETS, self._key, {"metadata": unchanged, "data": data})
        else:
            secret = SECRETS.new(self._key, type="kubernetes.io/tls", data=data)
            await client.create(SECRETS, secret)
        log.info("Made a new CA for the syncer, in Secret %s", self._key)
        return authority

    def _changed(self, _: Key, old: Object | None, __: Object | None) -> None:
        for changed in self._subscribers if old else ():
            changed()


def _data_only(secret: Object) -> Object:
    return {"data": {}, **only(secret, "data")}


def _usable(secret: Object | None) -> KeyPair | None:
    pair = _if_whole(KeyPair.from_data(secret_data(secret or {})))
    return pair if pair and now() < pair.expires - _REPLACED_BEFORE_ITS_END else None


@lru_cache(maxsize=1)
def _if_whole(pair: KeyPair) -> KeyPair | None:
    """Every pass of every tenant asks."""
    return pair if pair.is_whole else None
