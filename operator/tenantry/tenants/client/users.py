"""Short-lived kubeconfigs for a tenant's users, and their revocation.

An API server cannot forget one certificate, and gives every name but one the rights of
`system:authenticated`. So the certificate has that one name, `system:anonymous`, and a group of its
own. A ClusterRole, the grant, lets that group act as the user. Without it the holder is nobody.
"""

import asyncio
import base64
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from tenantry.api.virtualcluster import GRANT_LABEL, REVOKED, VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.clusters.forward import reachable
from tenantry.kube import yaml
from tenantry.kube.durations import seconds_since, timestamp
from tenantry.kube.kinds import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, SIGNING_REQUESTS
from tenantry.kube.objects import Key, Object, dig, encode_data
from tenantry.kube.problems import NeedsChange, NotYet
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.connection import current_entries, from_inline
from tenantry.pki.certificates import KeyPair, signing_request
from tenantry.pki.kubeconfig import build_kubeconfig
from tenantry.tenants.client.operations import TenantOperations
from tenantry.tenants.client.tenants import Tenants

_NOBODY = "system:anonymous"
_USER, _EXPIRES = "tenantry.dev/user", "tenantry.dev/expires"
_SHORTEST, _LONGEST = 600, 365 * 86400
_LONGEST_NAME = 64
_SIGNING_SECONDS, _WAKING_SECONDS = 30, 300
# How long records outlast their certificates, in case this machine's clock is ahead.
_KEPT_SECONDS = 86400


async def user_kubeconfig(
    tenants: Tenants, name: str, user: str, groups: Sequence[str], seconds: float, revocable: bool
) -> bytes:
    if not _SHORTEST <= seconds <= _LONGEST:
        raise NeedsChange("Invalid", "--ttl must be from 10m to 8760h")
    for word in (user, *groups):
        _check_name(word, is_for_a_header=revocable)
    grant = secrets.token_hex(12)
    async with as_admin(tenants, name) as (_, admin, client):
        subject = (_NOBODY, (_name_of(grant),)) if revocable else (user, tuple(groups))
        pair = await _signed(client, *signing_request(*subject), seconds)
        await _live_grants(client)
        await _record(client, grant, user, groups if revocable else None, pair)
    cluster, _ = current_entries(admin, source=f"the kubeconfig of {name}")
    trust = base64.b64decode(cluster["certificate-authority-data"])
    content = build_kubeconfig(
        name=name, user=user, server=cluster["server"], trust=trust, client=pair
    )
    if not revocable:
        return content
    document = yaml.load(content, source="kubeconfig")
    document["users"][0]["user"] |= {"as": user, **({"as-groups": [*groups]} if groups else {})}
    return yaml.dump(document).encode()


async def revoke(tenants: Tenants, name: str, user: str) -> int:
    """All of that user's kubeconfigs, and how many they were."""
    async with as_admin(tenants, name) as (tenant, _, client):
        theirs = [role for role in await _live_grants(client) if _note(role, _USER) == user]
        grants = [role for role in theirs if role.get("rules")]
        if grants:  # First, so that a failure leaves something to run the command again for.
            await _remember(tenants.client, tenant, grants)
        for role in grants:
            await client.delete_object(CLUSTER_ROLES, role)
    way_out = f"`tenantry cluster rotate-ca {name} -n {tenant.key.namespace} --overlap 0s`"
    ends = [_note(role, _EXPIRES) for role in theirs if not role.get("rules")]
    if ends and seconds_since(max(ends)) < 0:
        raise NeedsChange(
            "NotSupported",
            f"{user} can still get in until {max(ends)}, with a kubeconfig from --irrevocable;"
            f" only {way_out} ends that sooner",
        )
    if not grants:
        raise NeedsChange(
            "NotFound",
            f"tenant {tenant.key} knows of no kubeconfig for {user!r} that could be revoked;"
            f" one that has no `as` in it ends only with {way_out}",
        )
    return len(grants)


def _check_name(word: str, *, is_for_a_header: bool) -> None:
    if word.startswith("system:") or not 0 < len(word.encode()) <= _LONGEST_NAME:
        message = f"{word!r} must have 1 to 64 bytes, and not start with system:"
        raise NeedsChange("Invalid", message)
    if is_for_a_header and not (word.isprintable() and word == word.strip()):
        message = f"{word!r} must have no control character, and no space at either end"
        raise NeedsChange("Invalid", message)


@asynccontextmanager
async def as_admin(
    tenants: Tenants, name: str
) -> AsyncIterator[tuple[VirtualCluster, bytes, Client]]:
    if (tenant := await tenants.awake(name)).status.sleep:
        tenant = await TenantOperations(tenants, name, _WAKING_SECONDS).serving()
    admin = await tenants.kubeconfig(tenant)
    async with (
        reachable(tenants.client, tenant, admin, tenants.say) as working,
        Client(from_inline(working, source=f"the kubeconfig of {name}")) as client,
    ):
        yield tenant, admin, client


async def _signed(client: Client, request: bytes, key: bytes, seconds: float) -> KeyPair:
    spec = {
        **encode_data({"request": request}),
        "signerName": "kubernetes.io/kube-apiserver-client",
        "expirationSeconds": int(seconds),
        "usages": ["digital signature", "client auth"],
    }
    created = await client.create(
        SIGNING_REQUESTS, {"metadata": {"generateName": "tenantry-"}, "spec": spec}
    )
    approved = {"conditions": [{"type": "Approved", "status": "True", "reason": "Tenantry"}]}
    await client.replace(SIGNING_REQUESTS, {**created, "status": approved}, subresource="approval")
    for _ in range(_SIGNING_SECONDS * 10):
        if signed := dig(
            await client.get(SIGNING_REQUESTS, Key.of(created)), "status", "certificate"
        ):
            return KeyPair(base64.b64decode(signed), key)
        await asyncio.sleep(0.1)
    message = f"the tenant's controller manager has not signed the request {Key.of(created)}"
    raise NotYet("Timeout", message)


async def _record(
    client: Client, grant: str, user: str, groups: Sequence[str] | None, pair: KeyPair
) -> None:
    """With no `groups`, the certificate is the user's own, and the role only tells of it."""
    key, rbac = Key("", _name_of(grant)), CLUSTER_ROLES.group
    names = {} if groups is None else {"users": [user], "groups": [*groups]}
    rules = [
        {"apiGroups": [""], "resources": [kind], "verbs": ["impersonate"], "resourceNames": allowed}
        for kind, allowed in names.items()
        if allowed  # An empty list would stand for all.
    ]
    notes = {_USER: user, _EXPIRES: timestamp(pair.expires)}
    metadata = {"labels": {GRANT_LABEL: grant}, "annotations": notes}
    role = await client.create(
        CLUSTER_ROLES, CLUSTER_ROLES.new(key, metadata=metadata, rules=rules)
    )
    if rules:
        owner = {"apiVersion": role["apiVersion"], "kind": role["kind"], "name": key.name}
        binding = CLUSTER_ROLE_BINDINGS.new(
            key,
            metadata={"ownerReferences": [{**owner, "uid": role["metadata"]["uid"]}]},
            roleRef={"apiGroup": rbac, "kind": CLUSTER_ROLES.kind, "name": key.name},
            subjects=[{"apiGroup": rbac, "kind": "Group", "name": key.name}],
        )
        await client.create(CLUSTER_ROLE_BINDINGS, binding)


async def _live_grants(client: Client) -> list[Object]:
    """It removes those whose certificates have expired."""
    live = []
    for role in await client.list(Selection(CLUSTER_ROLES, labels=GRANT_LABEL)):
        if _is_stale(_note(role, _EXPIRES)):
            await client.delete_object(CLUSTER_ROLES, role)
        else:
            live.append(role)
    return live


async def _remember(host: Client, tenant: VirtualCluster, grants: list[Object]) -> None:
    """Outside the tenant's data, which a restore takes back to when they still held."""
    notes: dict[str, str | None] = {
        name: None
        for name, expires in tenant.metadata.annotations.items()
        if name.startswith(REVOKED) and _is_stale(expires)
    }
    notes |= {REVOKED + r["metadata"]["labels"][GRANT_LABEL]: _note(r, _EXPIRES) for r in grants}
    await host.patch(VIRTUAL_CLUSTERS, tenant.key, {"metadata": {"annotations": notes}})


def _is_stale(expires: str) -> bool:
    try:
        return seconds_since(expires) > _KEPT_SECONDS
    except (ValueError, TypeError):
        return False


def _name_of(grant: str) -> str:
    return f"tenantry:grant:{grant}"


def _note(role: Object, name: str) -> str:
    return str(dig(role, "metadata", "annotations", name, default=""))
