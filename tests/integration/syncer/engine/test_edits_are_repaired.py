"""What somebody changes of a copy on the host is put back, and what the host adds stays."""

import pytest

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.clusters.copies.marks import ENFORCED_LEVEL
from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig, only
from tenantry.syncer.pods.spec import token_secret_name
from tests.support.objects import config_map
from tests.support.syncing import until
from tests.support.workloads import pod, service

POLICIES = kinds.NETWORK_POLICIES
UNLABELLED = {"metadata": {"labels": {SYNCED_LABEL: None}}}
EDITS = [
    (POLICIES, "tenantry", {"spec": {"ingress": [{}]}}),
    (POLICIES, "tenantry", {"spec": {"podSelector": {"matchLabels": {"a": "b"}}}}),
    (POLICIES, "tenantry", UNLABELLED | {"spec": {"egress": [{}]}}),
    (POLICIES, "tenantry-egress", {"spec": {"egress": None}}),
    (kinds.NAMESPACES, "", {"metadata": {"labels": {ENFORCED_LEVEL: "privileged"}}}),
    (kinds.NAMESPACES, "", {"metadata": {"labels": {ENFORCED_LEVEL: None}}}),
    (kinds.NAMESPACES, "", UNLABELLED),
    (kinds.CONFIG_MAPS, "settings", {"data": {"colour": "blue", "more": "1"}}),
    (kinds.SERVICES, "web", {"spec": {"ports": [{"port": 81}]}}),
    (kinds.SERVICES, "web", {"spec": {"selector": {"more": "1"}, "externalIPs": ["192.0.2.1"]}}),
    (kinds.PODS, "web", {"metadata": {"labels": {"app": None}}}),
    (kinds.PODS, "web", UNLABELLED),
    (kinds.PODS, "web", {"spec": {"containers": [{"name": "main", "image": "other"}]}}),
]


def essence(obj):
    return only(obj, "spec", "data") | {"labels": obj["metadata"]["labels"]}


async def edit(syncing, resource, key, patch):
    options = {"params": {"fieldManager": "kubectl-edit"}, "body": patch}
    kind = f"application/{'strategic-' * (resource == kinds.PODS)}merge-patch+json"
    await syncing.host.request("PATCH", resource.path(key), content_type=kind, **options)


@pytest.fixture
async def serving(syncing):
    await syncing.start()
    await syncing.create(kinds.CONFIG_MAPS, config_map("settings", colour="red"))
    await syncing.create(kinds.SERVICES, service("web"))
    volumes = [{"name": "settings", "configMap": {"name": "settings"}}]
    await syncing.create(kinds.PODS, pod("web", metadata={"labels": {"app": "a"}}, volumes=volumes))
    await syncing.run_pod("web")
    await syncing.settled()
    return syncing


@pytest.mark.long
@pytest.mark.parametrize("is_running", [True, False])
async def test_each_edit_is_undone(serving, is_running):
    syncing, uid = serving, (await serving.get(kinds.PODS, "web"))["metadata"]["uid"]
    for resource, name, patch in EDITS:
        key = Key(syncing.host_namespace, name) if name else Key("", syncing.host_namespace)
        before = essence(await syncing.host.get(resource, key))
        if not is_running:
            await syncing.stop()
        await edit(syncing, resource, key, patch)
        if not is_running:
            await syncing.start()

        async def is_back(resource=resource, key=key, before=before):
            return essence(await syncing.host.get(resource, key)) == before

        await until(is_back, timeout=20)
    assert (await syncing.get(kinds.PODS, "web"))["metadata"]["uid"] == uid

    # Nothing of the edit lingers to stand in the way of the tenant's own change.
    await syncing.tenant.patch(
        kinds.SERVICES, syncing.key("web"), {"spec": {"ports": [{"port": 82}]}}
    )

    async def has_followed():
        return [
            p["port"] for p in (await syncing.copy(kinds.SERVICES, "web"))["spec"]["ports"]
        ] == [82]

    await until(has_followed)


async def test_a_deleted_policy_and_a_spoilt_token_come_back_and_the_hosts_label_stays(serving):
    syncing = serving
    await edit(
        syncing,
        kinds.SERVICES,
        Key(syncing.host_namespace, "web"),
        {"metadata": {"labels": {"hosts": "1"}}},
    )
    await syncing.host.delete_object(POLICIES, await syncing.copy(POLICIES, "tenantry"))
    await until(lambda: syncing.copy(POLICIES, "tenantry"))

    name = token_secret_name((await syncing.get(kinds.PODS, "web"))["metadata"]["uid"])
    secret = await syncing.copy(kinds.SECRETS, name)
    spoilt = dict.fromkeys(secret["data"], "AAAA")
    await edit(syncing, kinds.SECRETS, Key.of(secret), {"data": spoilt})

    async def is_renewed():
        return (await syncing.copy(kinds.SECRETS, name))["data"] != spoilt

    await until(is_renewed)
    await syncing.settled()
    assert dig(await syncing.copy(kinds.SERVICES, "web"), "metadata", "labels", "hosts") == "1"
