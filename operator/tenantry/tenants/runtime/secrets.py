"""Keeps a control plane's credentials in the Secrets of its root namespace."""

import asyncio
from datetime import datetime

from tenantry.apply.applier import OwnedObjects
from tenantry.controlplane.credentials import (
    ENCRYPTION,
    SYNCER_TRUST,
    TRUST_BUNDLE,
    Credentials,
    irreplaceable,
    plan_credentials,
    profile_of,
    unusable,
)
from tenantry.controlplane.spec import Secrets
from tenantry.kube.durations import now
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, encode_data, secret_data
from tenantry.kube.rest.client import Client, Selection
from tenantry.pki.certificates import CERT
from tenantry.tenants.provisioners.native.manifests import was_rendered_from
from tenantry.tenants.provisioners.operations import DesiredPlane
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout


class Planner:
    """For one control plane. Checking every signature again would be a quarter of each pass."""

    def __init__(self) -> None:
        self._last: tuple[object, Credentials] | None = None

    async def plan(
        self, plane: ControlPlane, layout: Layout, existing: Secrets, at: datetime
    ) -> Credentials:
        inputs = (plane, layout, existing)
        if self._last and self._last[0] == inputs and at < self._last[1].renew_at:
            return self._last[1]
        credentials = await asyncio.to_thread(plan_credentials, *inputs, now=at)
        self._last = inputs, credentials
        return credentials


async def ensure_credentials(
    client: Client,
    owned: OwnedObjects,
    plane: ControlPlane,
    layout: Layout,
    seed: Secrets,
    planner: Planner,
    syncer_authority: bytes | None,
) -> Credentials:
    listed = await client.list(Selection(SECRETS, namespace=plane.root))
    existing = {**seed, **{secret["metadata"]["name"]: secret_data(secret) for secret in listed}}
    if ENCRYPTION in seed:  # It goes with the data that is being restored.
        existing[ENCRYPTION] = seed[ENCRYPTION]
    types = {secret["metadata"]["name"]: secret["type"] for secret in listed}
    for name in irreplaceable(profile_of(plane)):
        in_use = plane.has_run or owned.inventory.has_existed(SECRETS, Key(plane.root, name))
        # A snapshot brings every key but a CA that has been rotated away.
        if in_use and not existing.get(name) and not seed:
            raise unusable(plane.root, name, "is missing")
    credentials = await planner.plan(plane, layout, existing, now())
    if syncer_authority:
        # One that was built without it is not restarted for it, and gets it with its next change.
        without = DesiredPlane(plane=plane, layout=layout, secrets=credentials.secrets, owned=owned)
        if SYNCER_TRUST in existing.get(TRUST_BUNDLE, {}) or not was_rendered_from(without):
            credentials = credentials.trusting_syncer(syncer_authority)

    def manifest(name: str) -> Object:
        data = credentials.secrets[name]
        # A Secret's type cannot change, and a restored one may have the other.
        kind = types.get(name, "kubernetes.io/tls" if CERT in data else "Opaque")
        return SECRETS.new(Key(plane.root, name), type=kind, data=encode_data(data))

    await owned.apply("credentials", map(manifest, credentials.secrets))
    return credentials
