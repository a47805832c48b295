"""The syncer in several real operators, for one tenant, between two real API servers.

Each replica has a loopback address of its own. The Service's address is on loopback too, and the
test stands for kube-proxy there, so it chooses which replica a tenant's API server reaches.
"""

import asyncio
import itertools
import json
import random
import ssl
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from datetime import timedelta

import aiohttp
import pytest

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.api.lease import SHARES, Table, share_of
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.api.wellknown import ADMIN
from tenantry.clusters.streams import copy_until_one_ends
from tenantry.controlplane.dns import DNS_NAME
from tenantry.dev.embedded import host as dev_host
from tenantry.kube import kinds
from tenantry.kube.durations import now, timestamp
from tenantry.kube.objects import Key, Resource, dig, encode_data, secret_data
from tenantry.kube.problems import ApiError
from tenantry.kube.rest.client import Selection
from tenantry.kube.rest.tls import present
from tenantry.pki import certificates
from tenantry.programs.ports import free_port
from tenantry.syncer.storage.translate import PUBLIC
from tests.support.replicas import elect
from tests.support.stacks import HOME
from tests.support.syncing import Syncing, until
from tests.support.workloads import deployment, service

_RANGES = Resource("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs", namespaced=False)
_LEASE = Key(HOME, "tenantry")


@pytest.fixture
async def replicated(bare, tenant_cluster):
    """With no replica yet: call `join`."""
    async with AsyncExitStack() as stack:
        host = await stack.enter_async_context(bare.folder.client())
        tenant = await stack.enter_async_context(tenant_cluster.folder.client())
        replicated = Replicated(bare, host, tenant)
        stack.push_async_callback(replicated.clean_up)
        await replicated.set_up(tenant_cluster)
        yield replicated


def answers(operator, role):
    return operator.metric("tenantry_syncer_answers_total", **{"as": role})


class Replicated(Syncing):
    def __init__(self, cluster, host, tenant):
        super().__init__(host, tenant, None, None)
        self.cluster, self.port = cluster, free_port()
        self.address = f"127.{random.randrange(100, 200)}.{random.randrange(256)}.5"
        names = (f"{self.namespace}-{number}" for number in itertools.count())
        # The second replica to join gets the upper half of the shares, and with it the tenant.
        self.obj["metadata"]["name"] = next(n for n in names if share_of(Key("default", n)) >= 60)
        self.operators = {}
        """By address."""
        self._target, self._balancer, self._carried = None, None, set()

    async def set_up(self, tenant_cluster):
        await super().set_up(tenant_cluster)
        self._secrets = dev_host.read_secrets(tenant_cluster.folder)
        admin = {"data": encode_data({ADMIN: tenant_cluster.kubeconfig.read_bytes()})}
        await self.host.patch(kinds.SECRETS, Key(self.root, ADMIN), admin)
        await self._bring_dns_up()
        await self._make_service()
        await self.host.create(CLUSTER_VERSIONS, self.version)
        status, metadata = self.obj.pop("status"), self.obj["metadata"]
        del metadata["uid"], metadata["generation"]
        await self.host.create(VIRTUAL_CLUSTERS, self.obj)
        written = {"lastTransitionTime": timestamp(now()), "reason": "Running", "message": ""}
        status["conditions"][0] |= written
        patch = {"status": status}
        await self.host.patch(VIRTUAL_CLUSTERS, Key.of(self.obj), patch, subresource="status")

    async def _bring_dns_up(self):
        """Its pod says that it is ready, as a kubelet would."""
        await self.host.create(kinds.DEPLOYMENTS, deployment(DNS_NAME, self.root))
        [pod] = await until(lambda: self.host.list(Selection(kinds.PODS, self.root)))
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp(now())}
        patch = {"status": {"phase": "Running", "conditions": [ready]}}
        await self.host.patch(kinds.PODS, Key.of(pod), patch, subresource="status")

    async def _make_service(self):
        block = {"cidrs": [self.address.removesuffix("5") + "0/28"]}
        made = await self.host.create(_RANGES, _RANGES.new(Key("", self.namespace), spec=block))
        ours = service(self.namespace, clusterIP=self.address, ports=[{"port": self.port}])

        async def is_made():
            with suppress(ApiError):  # Until the server goes by the new range.
                return await self.host.create(kinds.SERVICES, ours)

        await until(is_made)
        # It stays while that Service does, but no other gets an address from it.
        await self.host.delete_object(_RANGES, made)
        self._balancer = await asyncio.start_server(self._carry, self.address, self.port)

    async def _carry(self, reader, writer):
        self._carried.add(writer)
        with closing(writer), suppress(OSError):
            back, forth = await asyncio.open_connection(self._target, self.port)
            with closing(forth):
                await copy_until_one_ends((reader, forth), (back, writer))

    async def send_to(self, address):
        """Returns when the tenant's API server has given up the connections that it had."""
        self._target = address
        while self._carried:
            self._carried.pop().close()
        await until(self.is_asked)

    async def join(self, *flags):
        address = f"127.0.0.{len(self.operators) + 2}"
        self._target = self._target or address
        operator = self.operators[address] = self.cluster.launch_operator(
            *("--controllers=syncer", "--provisioner=native", *elect("20s", "18s")),
            *(f"--syncer-service={self.namespace}", f"--syncer-port={self.port}"),
            *(f"--http-address={address}", "--install-crds=false", *flags),
        )
        operator.address = address
        await asyncio.to_thread(operator.wait_ready)
        return address

    async def holder(self, replicas):
        """Its address, once that many replicas have shares and serve them."""

        async def settled():
            entries = (table := await self.table()).entries.values()
            served = [self.operators[entry.address].metric("tenantry_shares") for entry in entries]
            is_same = table.layout == (await self.table()).layout
            entry = is_same and table.holder_of(share_of(Key.of(self.obj)))
            return served == [SHARES // replicas] * replicas and entry and entry.address

        return await until(settled)

    async def change_version(self, patch):
        await self.host.patch(CLUSTER_VERSIONS, Key.of(self.version), patch)

    async def publish_class(self):
        """Its claims stay Pending, since nothing provisions for it."""
        public = {"labels": {PUBLIC: "true"}}
        key, provisioner = Key("", self.namespace), "example.com/none"
        await self.host.create(
            kinds.STORAGE_CLASSES,
            kinds.STORAGE_CLASSES.new(key, metadata=public, provisioner=provisioner),
        )
        await until(lambda: self.tenant.get(kinds.STORAGE_CLASSES, key))
        return key.name

    async def quiet(self):
        """Until the holder has looked at every object, and no pass runs or waits for its turn."""
        entry = (await self.table()).holder_of(share_of(Key.of(self.obj)))
        operator, looks = self.operators[entry.address], 0
        await until(lambda: self._is_answered_by(operator))

        def check():
            nonlocal looks
            queue = json.loads(operator.http("/debug/controllers/syncer/objects")[1])["queue"]
            looks = 0 if queue["waiting"] or queue["active"] else looks + 1
            return looks > 3

        await until(check)

    async def _is_answered_by(self, operator):
        before = answers(operator, "holder")
        return await self.is_asked() and answers(operator, "holder") > before

    async def table(self):
        return Table.of(await self.host.get(kinds.LEASES, _LEASE))

    @asynccontextmanager
    async def calling(self, signer="kubelet-client-signer", name=None):
        """A session with a certificate such as the tenant's API server has."""
        authority = certificates.KeyPair.from_data(self._secrets[signer])
        spec = certificates.LeafSpec(
            common_name=name or self.root, usages=(certificates.CLIENT,), lifetime=timedelta(days=1)
        )
        leaf = certificates.issue(spec, authority, now=now())
        ours = secret_data(await self.host.get(kinds.SECRETS, Key(HOME, "syncer-ca")))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=ours["tls.crt"].decode())
        pair = {"client-certificate-data": leaf.certificate_pem, "client-key-data": leaf.key_pem}
        present(tls, encode_data(pair))
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as session:
            yield session

    async def get_from(self, session, address, path, server_name=None):
        url, name = f"https://{address}:{self.port}{path}", server_name or self.address
        async with session.get(url, server_hostname=name) as reply:
            return reply.status, await reply.text()

    async def versions(self):
        """Of all that the syncer writes, on both sides."""
        found = {}
        for resource in (kinds.PODS, kinds.SERVICES, kinds.CLAIMS, kinds.SECRETS):
            for obj in await self.host.list(Selection(resource, self.host_namespace)):
                found["host", resource.kind, Key.of(obj)] = obj["metadata"]["resourceVersion"]
        ours = (kinds.NODES, kinds.VALIDATING_WEBHOOKS, kinds.MUTATING_WEBHOOKS)
        for resource in (kinds.PODS, kinds.SERVICES, kinds.CLAIMS, *ours):
            for obj in await self.tenant.list(Selection(resource, self.namespace)):
                found[resource.kind, Key.of(obj)] = dig(obj, "metadata", "resourceVersion")
        return found

    async def stop(self):
        self.cluster.kill_operators()

    async def clean_up(self):
        await super().clean_up()
        if self._balancer:
            self._balancer.close()
        for writer in self._carried:
            writer.close()
        for resource, key in (
            (kinds.SERVICES, Key("default", self.namespace)),
            (kinds.STORAGE_CLASSES, Key("", self.namespace)),
            (kinds.LEASES, _LEASE),
        ):
            if live := await self.host.get(resource, key):
                await self.host.delete_object(resource, live)
