import base64
import gzip
import json

import pytest

from tenantry.kube import yaml
from tenantry.kube.objects import secret_data
from tenantry.kube.problems import Transient
from tenantry.kube.rest import connection
from tenantry.kube.rest.connection import current_entries
from tenantry.programs.tools import find_tool, run_tool
from tenantry.render.engines.registry import Engines
from tenantry.render.request import Lookup
from tests.support.engines import chart_yaml, manifest, names, request, write

READER = "system:serviceaccount:default:reader"
STRANGER = "system:serviceaccount:default:stranger"


@pytest.fixture
async def engines():
    yield (engines := Engines())
    await engines.close()


@pytest.fixture(scope="module")
def cluster(bare_cluster):
    for command in (
        "configmap known --from-literal=word=found",
        "role reader --verb=get --resource=configmaps --resource-name=known",
        "rolebinding reader --role=reader --serviceaccount=default:reader",
        "serviceaccount operator",
        "clusterrolebinding operator --clusterrole=cluster-admin --serviceaccount=default:operator",
    ):
        bare_cluster("create", *command.split())
    return bare_cluster


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    word = '{{ dig "data" "word" "nothing" (lookup "v1" "ConfigMap" "default" "known") }}'
    hook = "{helm.sh/hook: pre-install}"
    # One exists and is not Helm's, one the reader may not read, and one is of an unknown kind.
    objects = [
        manifest("known", f"\n  word: {word}"),
        manifest("unreadable", kind="Secret"),
        manifest("unknown", kind="Widget"),
        manifest("job", kind="Job", annotations=hook),
    ]
    files = {
        "Chart.yaml": chart_yaml("app", "name: sub, alias: other"),
        "templates/a.yaml": "---\n".join(objects),
        "templates/b.yaml": manifest("account", kind="ServiceAccount", annotations=hook),
        "crds/a.yaml": manifest("c1"),
        "charts/sub/Chart.yaml": chart_yaml("sub"),
        "charts/sub/crds/a.yaml": manifest("c2"),
    }
    return write(tmp_path_factory.mktemp("chart"), files)


@pytest.fixture(params=["kubeconfig", "pod"])
def own_connection(request, cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    if request.param == "pod":
        entry, _ = current_entries(cluster.kubeconfig.read_bytes(), source="")
        authority = base64.b64decode(entry["certificate-authority-data"])
        write(tmp_path, {"ca.crt": authority, "token": cluster("create", "token", "operator")})
        host, port = entry["server"].removeprefix("https://").split(":")
        write(tmp_path, {"namespace": "default"})
        monkeypatch.setattr(connection, "_POD_ACCOUNT", tmp_path)
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", port)


async def test_lookup_has_the_rights_of_the_account_alone(engines, source, own_connection, client):
    host = await connection.from_environment()
    reader, stranger = (Lookup(impersonate=user, host=host) for user in (READER, STRANGER))
    blind = await engines.render(request(source, "helm", cluster=client))
    online = await engines.render(wanted := request(source, "helm", cluster=client, lookup=reader))
    assert names(online.objects) == ["unreadable", "known", "unknown"]
    assert online.objects[1]["data"].pop("word") == "found"
    assert blind.objects[1]["data"].pop("word") == "nothing"
    assert (online.objects, online.hooks) == (blind.objects, blind.hooks)
    assert names(online.hooks) == ["account", "job"]
    assert names(await engines.crds(wanted)) == ["c1", "c2"]

    with pytest.raises(Transient, match=r"forbidden.*stranger"):
        await engines.render(request(source, "helm", cluster=client, lookup=stranger))


async def test_lookup_that_arrives_in_a_value_reaches_a_tenant(engines, cluster, client, tmp_path):
    template = manifest("a", "\n  word: {{ tpl .Values.word . }}")
    write(tmp_path, {"Chart.yaml": chart_yaml("app"), "templates/a.yaml": template})
    spec = {"word": '{{ (lookup "v1" "ConfigMap" "default" "known").data.word }}'}
    lookup = Lookup(kubeconfig=cluster.kubeconfig.read_bytes())
    wanted = request(tmp_path, "helm", spec=spec, cluster=client, lookup=lookup, revision=2)
    assert (await engines.render(wanted)).objects[0]["data"] == {"word": "found"}


@pytest.mark.parametrize("revision", [1, 7])
async def test_without_rights_every_lookup_is_empty(engines, cluster, client, tmp_path, revision):
    lookups = [
        '"v1" "ConfigMap" "default" "known"',
        '"v1" "Namespace" "" ""',
        '"v1" "Namespace" "" "v1"',
        '"apps/v1" "Deployment" "default" ""',
        '"absent.example.com/v1" "Thing" "default" "a"',
    ]
    found = "".join(f"\n- {{{{ lookup {arguments} | toJson }}}}" for arguments in lookups)
    write(tmp_path, {"Chart.yaml": chart_yaml("app"), "templates/a.yaml": manifest("a", found)})
    rendered = await engines.render(request(tmp_path, "helm", cluster=client, revision=revision))
    assert rendered.objects[0]["data"] == [{}] * len(lookups)


async def test_the_render_is_what_helm_installs_and_stores(
    engines, bare, client, namespace, tmp_path
):
    seen = """
      release: {{ toJson .Release | quote }}
      version: {{ toJson .Capabilities.KubeVersion | quote }}
      kinds: {{ .Capabilities.APIVersions | toJson | fromJsonArray | sortAlpha | join " " }}
      values: {{ toJson .Values | quote }}"""
    files = {
        "Chart.yaml": chart_yaml("app"),
        "templates/a.yaml": manifest("a", seen),
        "templates/b.yaml": manifest("b", annotations="{helm.sh/hook: post-delete}"),
        "templates/NOTES.txt": "This is revision {{ .Release.Revision }}.",
    }
    source = write(tmp_path / "app", files)
    helm = [await find_tool("helm"), f"--namespace={namespace}", f"--kubeconfig={bare.kubeconfig}"]
    for revision, spec in enumerate([{"size": 1}, {}], 1):
        upgrade = ["upgrade", "--install", "--reset-values", "--values=-", "shop", source]
        await run_tool(
            [*helm, *upgrade], stdin=json.dumps(spec).encode(), env={"HOME": str(tmp_path)}
        )
        rendered = await engines.render(
            request(
                source, "helm", spec=spec, namespace=namespace, cluster=client, revision=revision
            )
        )
        (ours,), live = rendered.objects, bare.get("configmaps", "a", namespace)
        assert ours["data"] == live["data"]
        for field in ("labels", "annotations"):
            assert ours["metadata"][field] == live["metadata"][field]
        assert rendered.hooks[0]["metadata"]["annotations"] == {"helm.sh/hook": "post-delete"}

        secret = bare.get("secrets", f"sh.helm.release.v1.shop.v{revision}", namespace)
        stored = json.loads(gzip.decompress(base64.b64decode(secret_data(secret)["release"])))
        assert rendered.record["info"]["notes"] == stored["info"]["notes"]
        for field in stored.keys() - {"info", "apply_method"}:
            assert rendered.record[field] == stored[field]


async def test_helm_2s_crds_are_no_part_of_the_record(engines, client, tmp_path):
    crd = manifest("c1", annotations="{helm.sh/hook: crd-install}")
    write(
        tmp_path,
        {"Chart.yaml": chart_yaml("app"), "templates/a.yaml": f"{manifest('a')}---\n{crd}"},
    )
    rendered = await engines.render(request(tmp_path, "helm2", cluster=client))
    assert (names(rendered.objects), names(rendered.crds)) == (["a"], ["c1"])
    assert names(yaml.load_all(rendered.record["manifest"], source="")) == ["a"]
