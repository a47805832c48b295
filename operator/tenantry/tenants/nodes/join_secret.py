"""Keeps a working token in the Secret `<name>-join`, for whatever makes machines unattended."""

import re
from dataclasses import replace
from datetime import timedelta

from tenantry.controller.requeue import requeue_after
from tenantry.kube.durations import now, parse_duration, seconds_since
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, encode_data, secret_data
from tenantry.kube.problems import Problem
from tenantry.kube.rest.client import Client
from tenantry.tenants.nodes.tokens import ALL_TOKENS, MADE_BY, Discovery, Token
from tenantry.tenants.runtime.tenant import Tenant

_PART, _MAKER = "join secret", "join-secret"
_BEARER = re.compile(rb"([a-z0-9]{6})\.([a-z0-9]{16})")


async def keep(tenant: Tenant, cluster: Client) -> None:
    """A token that has been replaced works to its end, for the machines that are just starting."""
    owned = await tenant.own_objects() or tenant.build.owned
    if (wanted := tenant.spec.join_secret) is None:
        if owned.inventory.having(_PART):
            ours = replace(ALL_TOKENS, labels=f"{MADE_BY}={_MAKER}")
            for live in await cluster.list(ours):
                await cluster.delete_object(SECRETS, live)
            await owned.prune(_PART)
        return
    key = Key(tenant.key.namespace, f"{tenant.key.name}-join")
    lifetime = parse_duration(wanted.lifetime)
    found = _BEARER.fullmatch(
        secret_data(await tenant.client.get(SECRETS, key) or {}).get("token", b"")
    )
    token = Token(found[1].decode(), found[2].decode()) if found else None
    left, created = await _seconds_left(cluster, token) if token else 0, None
    if token is None or not lifetime / 2 < left <= lifetime:
        token, left = Token.new(), lifetime
        manifest = token.manifest(now() + timedelta(seconds=lifetime), _MAKER)
        created = await cluster.create(SECRETS, manifest)
    admin = tenant.build.credentials.admin_kubeconfig(name="tenant", server=tenant.build.layout.url)
    discovery = Discovery.of(admin)
    data = {
        "command": discovery.command(token),
        "token": token.bearer,
        "server": discovery.server,
        "caCertHashes": " ".join(discovery.hashes),
    }
    encoded = encode_data({name: text.encode() for name, text in data.items()})
    try:
        await owned.apply(_PART, [SECRETS.new(key, type="Opaque", data=encoded)])
    except Problem:
        if created:  # Or each retry would leave one.
            await cluster.delete_object(SECRETS, created)
        raise
    requeue_after(left - lifetime / 2)


async def _seconds_left(cluster: Client, token: Token) -> float:
    """As the tenant has it: a restore or its administrator may have removed it."""
    data = secret_data(await cluster.get(SECRETS, token.key) or {})
    try:
        is_the_same = data["token-secret"] == token.secret.encode()
        return -seconds_since(data["expiration"].decode()) if is_the_same else 0
    except (KeyError, ValueError, TypeError):
        return 0
