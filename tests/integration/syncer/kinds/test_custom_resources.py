"""A kind of the host in a tenant: what goes down, what comes up, and what stays out of reach."""

import pytest

from tenantry.api.wellknown import NOT_SYNCED
from tenantry.clusters.copies import removal
from tenantry.clusters.copies.custom import FINALIZER
from tenantry.clusters.copies.withdrawal import withdraw_syncer
from tenantry.kube import kinds
from tenantry.kube.conditions import is_true
from tenantry.kube.objects import Key, Resource, dig, is_deleting, secret_data
from tenantry.kube.problems import ApiError
from tenantry.kube.rest.client import Selection
from tests.support.syncing import until
from tests.support.workloads import pod, service

GATEWAY = {"namespace": "gateways", "name": "shared"}
ROUTE_RULES = {
    "services": ["spec.rules.backendRefs"],
    "hostnames": ["spec.hostnames"],
    "allowed": {"spec.parentRefs": [GATEWAY]},
}
DATABASE_RULES = {
    "secrets": ["spec.seed"],
    "exports": [
        {"kind": "Secret", "field": "spec.passwordIn"},
        {"kind": "Service", "field": "metadata.name", "suffix": "-rw"},
    ],
}


def crd_of(resource):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {
        "group": resource.group,
        "scope": "Namespaced",
        "names": {"kind": resource.kind, "plural": resource.plural},
        "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
    }
    return kinds.CRDS.new(Key("", resource.qualified_name), spec=spec)


@pytest.fixture
async def kind(syncing):
    """It is on the host, and not offered yet."""
    resource = Resource(f"{syncing.namespace}.example.com/v1", "Thing", "things")
    crd = await syncing.host.create(kinds.CRDS, crd_of(resource))
    yield resource
    await syncing.stop()
    await withdraw_syncer(syncing.tenant)
    for client in (syncing.host, syncing.tenant):
        if live := await client.get(kinds.CRDS, Key.of(crd)):
            await client.delete_object(kinds.CRDS, live)


async def offer(syncing, kind, **rules):
    await syncing.start(customResources=[{"name": kind.qualified_name, **rules}])

    async def is_served():
        crd = await syncing.tenant.get(kinds.CRDS, Key("", kind.qualified_name))
        return crd and is_true(crd, "Established")

    await until(is_served)
    await syncing.settled()


def thing(kind, name, **spec):
    return kind.new(Key("", name), spec=spec)


def route(kind, name, host, backend=None, **spec):
    rules = [{"backendRefs": [backend or {"name": "web", "port": 80}]}]
    return thing(
        kind, name, **{"hostnames": [host], "parentRefs": [GATEWAY], "rules": rules, **spec}
    )


async def test_a_route_goes_down_and_reaches_nothing_of_anybody_elses(syncing, kind):
    await offer(syncing, kind, limit=2, **ROUTE_RULES)
    elsewhere = {"name": "web", "namespace": "kube-system"}
    assert (await syncing.submit(kind, route(kind, "own", "a.example", elsewhere))).refusal is None
    copy = await until(lambda: syncing.copy(kind, "own"))
    assert copy["spec"]["parentRefs"] == [GATEWAY]
    assert copy["spec"]["rules"][0]["backendRefs"][0]["namespace"] == f"{syncing.root}-kube-system"

    await syncing.host.create(kinds.SERVICES, service("hosts", syncing.host_namespace))
    hosts = route(kind, "hosts", "taken.example")
    await syncing.host.create(
        kind, hosts | {"metadata": {"name": "hosts", "namespace": syncing.root}}
    )
    mirror = {"filters": [{"mirror": {"name": "a", "namespace": "kube-system"}}]}
    for says, obj in {
        "in use outside": route(kind, "a", "*.example"),
        "must name a host": route(kind, "a", "", hostnames=[]),
        "can hold only": route(kind, "a", "b.test", parentRefs=[GATEWAY | {"name": "inner"}]),
        "could name a namespace": route(kind, "a", "b.test", rules=[mirror]),
        "must name a Service": route(kind, "a", "b.test", {"name": "a", "kind": "Bucket"}),
        "taken on the host": route(kind, "a", "b.test", {"name": "hosts"}),
    }.items():
        assert says in ((await syncing.submit(kind, obj)).refusal or ""), obj

    await syncing.create(kind, route(kind, "second", "c.test"))
    await until(lambda: syncing.copy(kind, "second"))
    assert "exceeded quota" in (await syncing.submit(kind, route(kind, "third", "d.test"))).refusal

    # Nor by taking the webhook away.
    await syncing.stop()
    await syncing.tenant.patch(kind, syncing.key("own"), {"spec": {"hostnames": ["taken.example"]}})
    await syncing.start()
    assert "in use outside" in (await until(lambda: syncing.warnings("own")))[0]
    assert (await syncing.copy(kind, "own"))["spec"]["hostnames"] == ["a.example"]


@pytest.mark.long
async def test_what_the_host_makes_for_it_comes_up_and_nothing_else(syncing, kind):
    def secret(name, namespace, value, **metadata):
        return kinds.SECRETS.new(Key(namespace, name), metadata=metadata, stringData={"a": value})

    await offer(syncing, kind, **DATABASE_RULES)
    await syncing.create(kinds.SECRETS, secret("seed", "", "mine"))
    await syncing.create(kind, thing(kind, "db", seed={"name": "seed"}, passwordIn="db-password"))
    await syncing.create(kind, thing(kind, "greedy", passwordIn="hosts"))
    copy = await until(lambda: syncing.copy(kind, "db"))
    assert secret_data(await syncing.copy(kinds.SECRETS, "seed")) == {"a": b"mine"}

    # What the kind's controller would do.
    owner = {"apiVersion": kind.api_version, "kind": kind.kind, "name": "db"}
    owned = {"ownerReferences": [owner | {"uid": copy["metadata"]["uid"]}]}
    there = syncing.host_namespace
    await syncing.host.create(kinds.SECRETS, secret("db-password", there, "made", **owned))
    await syncing.host.create(kinds.SECRETS, secret("hosts", there, "private"))
    served = service("db-rw", there)
    served["metadata"] |= owned
    served = await syncing.host.create(kinds.SERVICES, served)
    status = {"observedGeneration": copy["metadata"]["generation"], "address": f"db-rw.{there}.svc"}
    await syncing.host.patch(kind, Key.of(copy), {"status": status}, subresource="status")

    shown = await syncing.hurried(lambda: syncing.get(kinds.SERVICES, "db-rw"))
    assert shown["spec"]["clusterIP"] == served["spec"]["clusterIP"]
    assert secret_data(await syncing.get(kinds.SECRETS, "db-password")) == {"a": b"made"}

    async def has_status():
        wanted = {"observedGeneration": 1, "address": f"db-rw.{syncing.namespace}.svc"}
        return (await syncing.get(kind, "db")).get("status") == wanted

    await until(has_status)
    forged = secret("hosts", "", "", labels={"tenantry.dev/from-host": "true"})
    assert await syncing.lacks(kinds.SECRETS, "hosts")
    await syncing.create(kinds.SECRETS, forged)
    for name in ("db-password", "hosts"):
        volumes = [{"name": "v", "secret": {"secretName": name}}]
        await syncing.create(kinds.PODS, pod(name, volumes=volumes))
    await until(lambda: syncing.copy(kinds.PODS, "db-password"))
    assert "has not provided it" in (await until(lambda: syncing.warnings("hosts")))[0]
    assert await syncing.lacks_copy(kinds.PODS, "hosts")


async def test_one_that_waits_counts_and_a_policy_beside_it_is_warned_of(syncing, kind):
    await offer(syncing, kind, limit=1, **DATABASE_RULES)
    closed = kinds.NETWORK_POLICIES.new(Key("", "closed"), spec={"podSelector": {}})
    assert (await syncing.submit(kinds.NETWORK_POLICIES, closed)).warnings == ""
    await until(lambda: syncing.copy(kinds.NETWORK_POLICIES, "closed"))
    reply = await syncing.submit(kind, thing(kind, "waiting", seed="absent"))
    assert "do not select the pods that the host runs" in reply.warnings
    await until(lambda: syncing.warnings("waiting"))
    assert "exceeded quota" in (await syncing.submit(kind, thing(kind, "second"))).refusal
    another = closed | {"metadata": {"name": "another"}}
    assert "do not select" in (await syncing.submit(kinds.NETWORK_POLICIES, another)).warnings


@pytest.mark.long
async def test_no_pod_can_wait_for_a_name_that_the_hosts_controller_will_use(syncing, kind, disks):
    def mounting(name, **source):
        return pod(name, volumes=[{"name": "v", **source}])

    async def is_held(resource, name):
        copy = await syncing.copy(resource, name)
        return copy and not is_deleting(copy)

    async def warned(name, says):
        return any(says in warning for warning in await syncing.warnings(name))

    async def delete(resource, name):
        await syncing.tenant.delete_object(resource, await syncing.get(resource, name))

    await disks.start()
    await syncing.create(kinds.PODS, mounting("early", secret={"secretName": "db-root"}))
    await until(lambda: syncing.copy(kinds.PODS, "early"))
    await syncing.stop()
    await offer(syncing, kind)
    await syncing.create(kind, thing(kind, "db"))
    await until(lambda: warned("db", "the pod early"))
    assert await syncing.lacks_copy(kind, "db")
    await delete(kinds.PODS, "early")
    await until(lambda: syncing.copy(kind, "db"))

    waiting = {
        "secret": mounting("secret", secret={"secretName": "db-root"}),
        "claim": mounting("claim", persistentVolumeClaim={"claimName": "db-data"}),
    }
    for name, manifest in waiting.items():
        await syncing.create(kinds.PODS, manifest)
        await until(lambda name=name: warned(name, "it waits for the"))
        assert await syncing.lacks_copy(kinds.PODS, name)

    optional = mounting("optional", secret={"secretName": "later", "optional": True})
    optional["spec"]["imagePullSecrets"] = [{"name": "pull"}]
    await syncing.create(kinds.PODS, optional)
    await until(lambda: syncing.copy(kinds.PODS, "optional"))
    assert await is_held(kinds.SECRETS, "later") and await is_held(kinds.SECRETS, "pull")
    empty = await syncing.copy(kinds.SECRETS, "later")
    await syncing.create(
        kinds.SECRETS, kinds.SECRETS.new(syncing.key("later"), stringData={"a": "b"})
    )

    async def is_filled():
        copy = await syncing.copy(kinds.SECRETS, "later")
        assert copy["metadata"]["uid"] == empty["metadata"]["uid"]
        return secret_data(copy) == {"a": b"b"}

    await until(is_filled)

    # Nor by giving a name up again once the pod is there.
    await disks.new("db-data")
    await until(lambda: syncing.copy(kinds.PODS, "claim"))
    for resource, name in ((kinds.SECRETS, "later"), (kinds.CLAIMS, "db-data")):
        await delete(resource, name)
        await until(lambda r=resource, n=name: syncing.lacks(r, n))
        await syncing.settled()
        assert await is_held(resource, name)
    for name in ("claim", "optional"):
        await delete(kinds.PODS, name)
    await until(lambda: syncing.lacks_copy(kinds.SECRETS, "later"))
    await until(lambda: syncing.lacks_copy(kinds.CLAIMS, "db-data"))


@pytest.mark.long
async def test_a_copy_goes_only_when_its_deletion_was_seen(syncing, kind):
    await offer(syncing, kind)
    for name in ("vanishing", "deleted"):
        await syncing.create(kind, thing(kind, name, size=1))
    kept, doomed = [
        await until(lambda n=n: syncing.copy(kind, n)) for n in ("vanishing", "deleted")
    ]
    await syncing.host.patch(kind, Key.of(doomed), {"metadata": {"finalizers": ["a.example/b"]}})
    with pytest.raises(ApiError, match="cannot be orphaned"):
        orphaning = {"propagationPolicy": "Orphan"}
        await syncing.tenant.request("DELETE", kind.path(syncing.key("deleted")), body=orphaning)
    await syncing.tenant.delete_object(kind, await syncing.get(kind, "deleted"))

    async def is_cleaning_up():
        return is_deleting(await syncing.copy(kind, "deleted"))

    await until(is_cleaning_up)
    assert await syncing.get(kind, "deleted")
    await syncing.host.patch(kind, Key.of(doomed), {"metadata": {"finalizers": None}})
    await until(lambda: syncing.lacks(kind, "deleted"))

    # Deleting the CRD in the tenant takes its objects, but asks for nothing on the host.
    crd = await syncing.tenant.get(kinds.CRDS, Key("", kind.qualified_name))
    await syncing.tenant.delete_object(kinds.CRDS, crd)
    await syncing.hurried(lambda: "its copy is kept" in syncing.notices.get(NOT_SYNCED, ""))

    async def is_created_again():
        return not (await syncing.submit(kind, thing(kind, "vanishing", size=2))).refusal

    await until(is_created_again)

    async def is_taken_back():
        copy = await syncing.copy(kind, "vanishing")
        return (copy["metadata"]["uid"], copy["spec"]) == (kept["metadata"]["uid"], {"size": 2})

    await syncing.hurried(is_taken_back)
    await syncing.hurried(lambda: NOT_SYNCED not in syncing.notices)

    syncing.version["spec"]["workloads"]["customResources"] = []
    syncing.publish()

    async def is_released():
        return FINALIZER not in (await syncing.get(kind, "vanishing"))["metadata"].get(
            "finalizers", []
        )

    async def is_warned():
        return (
            "no longer offers"
            in (await syncing.submit(kind, thing(kind, "a"), dryRun="All")).warnings
        )

    await until(is_released)
    await until(is_warned)
    assert await syncing.copy(kind, "vanishing")

    # The tenant's own deletion takes them first, so that their controllers can clean up.
    await syncing.stop()
    await removal.remove_namespaces(syncing.host, syncing.root)
    assert not await syncing.host.list(Selection(kind, syncing.host_namespace))
    assert not is_deleting(
        await syncing.host.get(kinds.NAMESPACES, Key("", syncing.host_namespace))
    )


@pytest.mark.long
async def test_a_kind_that_cannot_be_offered_is_reported_and_holds_up_nothing(syncing, kind):
    await syncing.tenant.create(kinds.CRDS, crd_of(kind))
    await syncing.start(customResources=[{"name": "absents.example.com"}])
    await syncing.hurried(lambda: "does not serve it" in syncing.notices.get(NOT_SYNCED, ""))
    syncing.version["spec"]["workloads"]["customResources"] = [{"name": kind.qualified_name}]
    syncing.publish()
    await syncing.create(kind, thing(kind, "tenants-own"))
    await syncing.hurried(lambda: "a CRD of its own" in syncing.notices.get(NOT_SYNCED, ""))
    await syncing.create(kinds.PODS, pod("web"))
    await until(lambda: syncing.copy(kinds.PODS, "web"))
    assert await syncing.lacks_copy(kind, "tenants-own")
    assert not dig(await syncing.get(kind, "tenants-own"), "metadata", "finalizers")
