"""One new file in `syncer/kinds/` is all that it takes to sync another kind."""

import sys

import pytest

from tenantry.kube import kinds
from tenantry.kube.conditions import is_true
from tenantry.kube.objects import Key, Resource, dig
from tenantry.syncer import kinds as synced_kinds
from tests.support.objects import config_map
from tests.support.syncing import until

WIDGETS = Resource("synced.example.com/v1", "Widget", "widgets")
SOURCE = """
from tenantry.kube.kinds import CONFIG_MAPS
from tenantry.kube.objects import Resource, dig
from tenantry.syncer.kinds import CopiedKind


class Widgets(CopiedKind):
    resource = Resource("synced.example.com/v1", "Widget", "widgets")
    spec_fields = ("size", "settings")
    status_fields = ("parts",)
    default_limit = 1

    def needs(self, obj):
        return [(CONFIG_MAPS, dig(obj, "spec", "settings"))]
"""


@pytest.fixture
async def with_widgets(syncing, tmp_path, monkeypatch):
    (tmp_path / "widgets.py").write_text(SOURCE)
    monkeypatch.setattr(synced_kinds, "__path__", [*synced_kinds.__path__, str(tmp_path)])
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {
        "group": WIDGETS.group,
        "scope": "Namespaced",
        "names": {"kind": WIDGETS.kind, "plural": WIDGETS.plural},
        "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
    }
    key, clients = Key("", WIDGETS.qualified_name), (syncing.host, syncing.tenant)
    crds = [await client.create(kinds.CRDS, kinds.CRDS.new(key, spec=spec)) for client in clients]

    async def is_served():
        return all([is_true(await c.get(kinds.CRDS, key), "Established") for c in clients])

    await until(is_served)
    yield await syncing.start(admits_all=True)
    await syncing.stop()
    del sys.modules[f"{synced_kinds.__name__}.widgets"]
    for client, crd in zip(clients, crds, strict=True):
        await client.delete_object(kinds.CRDS, crd)


async def test_it_is_copied_updated_reported_on_counted_and_deleted(with_widgets):
    syncing = with_widgets

    async def has(get, part, wanted):
        return dig(await get(WIDGETS, "one"), part) == wanted

    await syncing.create(kinds.CONFIG_MAPS, config_map("settings", colour="red"))
    spec = {"size": 1, "settings": "settings"}
    one = await syncing.create(WIDGETS, WIDGETS.new(syncing.key("one"), spec=spec | {"other": 1}))
    await until(lambda: has(syncing.copy, "spec", spec))
    assert (await syncing.copy(kinds.CONFIG_MAPS, "settings"))["data"] == {"colour": "red"}

    await syncing.tenant.patch(WIDGETS, Key.of(one), {"spec": {"size": 2}})
    await until(lambda: has(syncing.copy, "spec", spec | {"size": 2}))

    on_host = Key(syncing.host_namespace, "one")
    for change, parts in (({"a": 1, "b": 2}, {"a": 1, "b": 2}), ({"a": None}, {"b": 2})):
        status = {"parts": change, "private": "the host's"}
        await syncing.host.patch(WIDGETS, on_host, {"status": status}, subresource="status")
        await until(lambda parts=parts: has(syncing.get, "status", {"parts": parts}))

    await syncing.create(WIDGETS, WIDGETS.new(syncing.key("two"), spec={"size": 1}))
    refusals = await until(lambda: syncing.warnings("two"))
    assert refusals == ["it would exceed the tenant's quota of 1 widgets"]

    await syncing.tenant.delete_object(WIDGETS, one)
    await until(lambda: syncing.lacks_copy(WIDGETS, "one"))
    await until(lambda: syncing.lacks_copy(kinds.CONFIG_MAPS, "settings"))
    await until(lambda: syncing.copy(WIDGETS, "two"))
