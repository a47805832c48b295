"""Writes into each tenant while the faults go on, always with the first kubeconfig it was given."""

import base64
import secrets
from contextlib import suppress

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.kube import kinds
from tenantry.kube.objects import Key, secret_data
from tenantry.kube.problems import Transient
from tenantry.kube.rest import connection
from tenantry.kube.rest.client import Client, Selection
from tests.faults.safety import Harm
from tests.support.kubectl import ready


class TenantData:
    def __init__(self, host):
        self.written = {}
        """By the tenant's UID: the Secrets that it has acknowledged, and their text."""
        self._host = host
        self._connections = {}

    def write(self):
        with suppress(Transient):
            for tenant in self._host.call(self._host.client.list(Selection(VIRTUAL_CLUSTERS))):
                if ready(tenant).get("status") == "True":
                    self._host.call(self._write(tenant))

    def check(self, run):
        """Returns how many Secrets were read back."""
        count = 0
        for tenant in self._host.list(VIRTUAL_CLUSTERS.plural, "-A"):
            notes = run.until(lambda: [self.list(tenant, kinds.SECRETS)])[0]  # noqa: B023
            found = {Key.of(n).name: base64.b64decode(n["data"]["text"]).decode() for n in notes}
            written = self.written.get(tenant["metadata"]["uid"], {})
            if lost := [name for name, text in written.items() if found.get(name) != text]:
                raise Harm(f"tenant {Key.of(tenant)} lost the Secrets {lost}")
            count += len(written)
        return count

    def list(self, tenant, resource):
        async def read():
            async with Client(await self._connection(tenant)) as client:
                return await client.list(Selection(resource, "default"))

        return self._host.call(read())

    async def _write(self, tenant):
        name, text = f"note-{secrets.token_hex(4)}", secrets.token_hex(16)
        note = kinds.SECRETS.new(Key("default", name), stringData={"text": text})
        async with Client(await self._connection(tenant), timeout=3) as client:
            await client.create(kinds.SECRETS, note)
        self.written.setdefault(tenant["metadata"]["uid"], {})[name] = text

    async def _connection(self, tenant):
        key, uid = Key.of(tenant), tenant["metadata"]["uid"]
        if uid not in self._connections:
            name = Key(key.namespace, f"{key.name}-kubeconfig")
            if not (secret := await self._host.client.get(kinds.SECRETS, name)):
                raise Transient("NoKubeconfig", f"{key} has no kubeconfig")
            kubeconfig = secret_data(secret)["value"]
            self._connections[uid] = connection.from_inline(kubeconfig, source=name.name)
        return self._connections[uid]
