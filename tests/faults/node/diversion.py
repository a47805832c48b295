"""Sends what the operator's pods say to the host's API server, and to tenants', through relays.

The rules are in the dev node's own network. A relay shows the server's own certificate.
"""

import asyncio
import ssl
import tempfile
from contextlib import suppress
from pathlib import Path

from yarl import URL

from tenantry.dev.node.layout import ADDRESS
from tenantry.kube import kinds
from tenantry.kube.cache.informer import Informer
from tenantry.kube.objects import dig
from tenantry.kube.rest.client import Selection
from tenantry.kube.rest.connection import from_inline
from tests.faults.manifests import HOME
from tests.faults.node.relay import Relay
from tests.support.host import succeed

HOST, TENANT, STORE = "the host", "a tenant", "the store"
_TABLE = "ip faults"
# Addresses run out by themselves, so that a run which is killed leaves a node that works.
_RULES = f"""
table {_TABLE}
delete table {_TABLE}
table {_TABLE} {{
    set operators {{ type ipv4_addr; timeout 60s; }}
    chain prerouting {{ type nat hook prerouting priority dstnat - 10; }}
}}
"""
_REFRESH_SECONDS = 15


def _nft(script):
    succeed("nft", "-f", "-", input=script)


def _serving(pair):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        file.write(pair["tls.crt"] + pair["tls.key"])
        file.flush()
        context.load_cert_chain(file.name)
    return context


class Diversion:
    def __init__(self, host, on_new_relay):
        self.relays = []
        self._host = host
        self._on_new_relay = on_new_relay

    def __enter__(self):
        _nft(_RULES)
        pki = self._host.folder.host / "pki"
        pair = {name: (pki / "apiserver-ca" / name).read_bytes() for name in ("tls.crt", "tls.key")}
        server = URL(self._host.client.connection.server)
        # With no certificate of its own, so that the operator has the chart's rights and no more.
        calling = ssl.create_default_context(cafile=Path(pki, "trust-bundle/cluster.crt"))
        relay = Relay(HOST, (server.host, server.port), serving=_serving(pair), calling=calling)
        self._divert(self._host.get("service", "kubernetes")["spec"]["clusterIP"], 443, relay)
        self._following = self._host.start(self._follow_operators())
        return self

    def __exit__(self, *_):
        self._following.cancel()
        _nft(f"delete table {_TABLE}")
        for relay in self.relays:
            self._host.call(relay.close())

    def of(self, side):
        return [relay for relay in self.relays if relay.side == side]

    def add(self, relay):
        self._on_new_relay(relay)
        self.relays.append(self._host.call(relay.start()))
        return relay

    def add_tenant(self, root):
        """As early as can be: connections that are open already stay as they are."""
        service = self._host.get("service", "apiserver-svc", root)
        address = (service["spec"]["clusterIP"], service["spec"]["ports"][0]["port"])
        admin = self._host.secret("admin-kubeconfig", root)["admin-kubeconfig"]
        calling = from_inline(admin, source="the tenant's kubeconfig").tls
        serving = _serving(self._host.secret("apiserver-ca", root))
        self._divert(*address, Relay(TENANT, address, serving=serving, calling=calling))

    def _divert(self, address, port, relay):
        self.add(relay)
        rule = f"ip saddr @operators ip daddr {address} tcp dport {port}"
        _nft(f"add rule {_TABLE} prerouting {rule} dnat to {ADDRESS}:{relay.port}")

    async def _follow_operators(self):
        pods, changed = Informer(self._host.client, Selection(kinds.PODS, HOME)), asyncio.Event()
        pods.subscribe(lambda *_: changed.set())
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(pods.run())
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _REFRESH_SECONDS)
                changed.clear()
                script = [f"flush set {_TABLE} operators"]
                for pod in pods.objects.values():
                    if address := dig(pod, "status", "podIP"):
                        script.append(f"add element {_TABLE} operators {{ {address} }}")
                await asyncio.to_thread(_nft, "\n".join(script))
