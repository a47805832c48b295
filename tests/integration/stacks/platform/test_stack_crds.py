import json

import pytest

from tests.support.objects import crd
from tests.support.platform import chart_files
from tests.support.stacks import Stack


@pytest.mark.parametrize("is_chosen", [False, True])
def test_a_charts_crds_are_upgraded_only_by_choice(host, unique, namespace, is_chosen):
    definition = crd(unique("Widget"))
    name = definition["metadata"]["name"]

    def files(*short_names):
        definition["spec"]["names"]["shortNames"] = list(short_names)
        return chart_files() | {"crds/widget.yaml": json.dumps(definition)}

    rights = {"trustInstances": True, "allowClusterScope": True}
    old, new, entry = unique("old"), unique("new"), {"upgradeCRDs": is_chosen}
    stack = Stack(host, unique("Defined"), files(old), engine="helm", crd=entry, **rights)
    stack.install().create("a", namespace)
    stack.install(files(new))
    assert stack.wait_for("a", namespace)["status"]["releases"][0]["revision"] == 2
    assert host.get("crd", name)["spec"]["names"]["shortNames"] == [new if is_chosen else old]

    stack.delete("a", "-n", namespace)
    assert "deletionTimestamp" not in host.get("crd", name)["metadata"]
