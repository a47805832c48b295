import asyncio
import json
import re
import shutil
import tempfile

import pytest

from tenantry.kube.problems import NeedsChange, Transient
from tenantry.programs.tools import find_tool, run_tool
from tenantry.render.engines.registry import Engines
from tenantry.render.request import Lookup
from tests.support.engines import AWKWARD, chart_yaml, manifest, names, request, serving, write


@pytest.fixture
async def engines():
    yield (engines := Engines())
    await engines.close()


def chart(folder, template, *dependencies, **files):
    files |= {"Chart.yaml": chart_yaml(folder.name, *dependencies), "templates/a.yaml": template}
    return write(folder, files)


def hook(name, events):
    return manifest(name, annotations=f'{{"helm.sh/hook": "{events}"}}')


async def helm(home, *args):
    await run_tool([await find_tool("helm"), *args], env={"HOME": str(home)})


async def test_the_chart_sees_the_instance(engines, tmp_path):
    seen = """
      release: {{ .Release.Name }} {{ .Release.Namespace }} {{ .Release.IsUpgrade }}
      texts: [{{ range .Values.texts }}{{ printf "%q" . }},{{ end }}]"""
    source = chart(tmp_path / "app", manifest("a", seen))
    wanted = request(source, "helm", spec={"texts": AWKWARD}, namespace="--help", revision=2)
    rendered = await engines.render(wanted)
    assert rendered.objects[0]["data"] == {"release": "shop --help true", "texts": AWKWARD}


async def test_values_take_the_place_of_the_spec(engines, tmp_path):
    source = chart(tmp_path / "app", manifest("{{ .Release.Name }}", "{{ toJson .Values }}"))
    wanted = request(source, "helm", spec={"size": "small"}, release="other")
    for values in ({"replicas": 1}, {}):
        wanted.instance["values"] = values
        (obj,) = (await engines.render(wanted)).objects
        assert (obj["metadata"]["name"], obj["data"]) == ("other", values)


STRICT = {"additionalProperties": False, "properties": {"size": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("schema", "kept"),
    [
        ({}, {"cluster", "where"}),
        (STRICT, set()),
        ({"$ref": "#/$defs/values", "$defs": {"values": STRICT}}, set()),
        ({"properties": {"cluster": {"type": "object"}}}, {"where"}),
        ({**STRICT, "properties": {"size": {"type": "integer"}, "cluster": {}}}, {"cluster"}),
    ],
)
async def test_our_values_are_left_out_where_the_schema_refuses_them(
    engines, tmp_path, schema, kept
):
    files = {"values.schema.json": json.dumps(schema)}
    source = chart(tmp_path / "app", manifest("a", "{{ toJson .Values }}"), **files)
    spec = {"size": 1, "cluster": "blue", "where": {"namespace": "shop"}}
    ours = ("cluster", "where.namespace", "absent")
    rendered = await engines.render(request(source, "helm", spec=spec, optional_values=ours))
    assert rendered.objects[0]["data"] == {name: spec[name] for name in ("size", *kept)}


async def test_a_schemas_refusal_names_only_the_users_fault(engines, tmp_path):
    source = chart(tmp_path / "app", "", **{"values.schema.json": json.dumps(STRICT)})
    spec = {"size": "large", "cluster": "blue"}
    with pytest.raises(NeedsChange, match="/size") as refusal:
        await engines.render(request(source, "helm", spec=spec, optional_values=("cluster",)))
    assert "cluster" not in refusal.value.message


async def test_crds_are_found_without_rendering(engines, tmp_path):
    files = {"crds/a.yaml": manifest("c1"), "crds/old.yaml": manifest("c0"), "crds/README": "a"}
    files |= {".helmignore": "old.yaml", "values.schema.json": '{"required": ["size"]}'}
    failing = '{{ fail "rendered" }}'
    source = chart(tmp_path / "app", failing, "name: sub, alias: db, condition: db.wanted", **files)
    sub = chart(tmp_path / "sub", failing, **{"crds/a.yaml": manifest("c2")})
    await helm(tmp_path, "package", sub, "-d", source / "charts")
    for is_wanted, found in ((True, ["c1", "c2"]), (False, ["c1"])):
        wanted = request(source, "helm", spec={"db": {"wanted": is_wanted}})
        assert names(await engines.crds(wanted)) == found


async def test_no_program_looks_for_crds_where_there_are_none(engines, tmp_path, monkeypatch):
    monkeypatch.delattr(asyncio.BaseEventLoop, "subprocess_exec")
    assert await engines.crds(request(chart(tmp_path / "app", manifest("a")), "helm")) == []
    assert await engines.crds(request(tmp_path, "yaml")) == []


async def test_objects_hooks_and_crds_are_told_apart(engines, tmp_path):
    hooks = [hook("pre", "pre-install"), hook("test", "test"), hook("both", "test, post-upgrade")]
    files = {"crds/a.yaml": f"---\n{manifest('c1', '{enum: [=]}')}---\n{manifest('c2')}"}
    files["templates/crds/x.yaml"] = manifest("templated")
    source = chart(tmp_path / "app", "---\n".join([manifest("a"), *hooks]), **files)
    chart(source / "charts/sub", "# nothing", **{"crds/a.yaml": manifest("c3")})
    rendered = await engines.render(request(source, "helm3"))
    assert names(rendered.objects) == ["a", "templated"]
    assert names(rendered.hooks) == ["pre", "both"]
    assert names(rendered.crds) == ["c1", "c2", "c3"]
    assert rendered.crds[0]["data"] == {"enum": ["="]}


async def test_a_hook_with_generate_name_has_a_new_name_each_time(engines, tmp_path):
    text = hook("migrate-", "pre-upgrade").replace("name:", "generateName:")
    wanted = request(chart(tmp_path / "app", text), "helm")
    (first,), (second,) = [names((await engines.render(wanted)).hooks) for _ in range(2)]
    assert first != second
    assert re.fullmatch("migrate-[a-z0-9]{5}", first)


async def test_a_helm_2_chart(engines, tmp_path):
    notes = {"templates/NOTES.txt": "{{ .Capabilities.TillerVersion }}"}
    source = chart(tmp_path / "app", f"{manifest('a')}---\n{hook('c1', 'crd-install')}", **notes)
    sub = chart(tmp_path / "sub", hook("c2", "crd-install"), **notes)
    await helm(tmp_path, "package", sub, "-d", source / "charts")
    rendered = await engines.render(request(source, "helm2"))
    assert (names(rendered.objects), sorted(names(rendered.crds))) == (["a"], ["c1", "c2"])
    with pytest.raises(NeedsChange, match="TillerVersion"):
        await engines.render(request(source, "helm"))


async def test_dependencies_are_built_once_in_a_copy(engines, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    source, repository = tmp_path / "source", tmp_path / "repository"
    await helm(tmp_path, "package", chart(tmp_path / "far", manifest("far")), "-d", repository)
    await helm(tmp_path, "repo", "index", repository)
    with serving(repository) as (address, asked):
        chart(source / "deep", manifest("deep"))
        chart(source / "near", manifest("near"), "name: deep, repository: 'file://../deep'")
        near, far = (
            "name: near, repository: 'file://../near'",
            f"name: far, repository: '{address}'",
        )
        chart(source / "app", manifest("app"), near, far)
        before = sorted(source.rglob("*"))
        wanted = request(source, "helm", directory="app")
        for rendered in await asyncio.gather(*(engines.render(wanted) for _ in range(3))):
            assert sorted(names(rendered.objects)) == ["app", "deep", "far", "near"]
        assert asked.count("/far-1.0.0.tgz") == 1
        assert sorted(source.rglob("*")) == before

        await helm(
            tmp_path, "dependency", "update", shutil.copytree(source, tmp_path / "2") / "app"
        )
        shutil.rmtree(tmp_path / "2/app/charts")
        shutil.rmtree(source)
        locked = await engines.render(request(tmp_path / "2", "helm", directory="app"))
        assert "far" in names(locked.objects)
        assert len(list(scratch.glob("tenantry-chart-*"))) == 1
    await engines.close()
    assert not list(scratch.iterdir())


async def test_a_failing_repository_may_recover(engines, tmp_path):
    with serving(tmp_path) as (address, _):
        source = chart(tmp_path / "app", "", f"name: far, repository: '{address}'")
        with pytest.raises(Transient, match="dependencies of chart app"):
            await engines.render(request(source, "helm"))


@pytest.mark.parametrize(
    ("repository", "says"),
    [
        ("file://../other", "outside the source"),
        ("file://{}/other", "outside the source"),
        ("file://.", "depends on itself"),
        ("@stable", "needs a repository"),
    ],
)
async def test_a_bad_dependency_is_refused(engines, tmp_path, repository, says):
    chart(tmp_path / "other", manifest("other"))
    source = chart(
        tmp_path / "app", "", f"name: other, repository: '{repository.format(tmp_path)}'"
    )
    with pytest.raises(NeedsChange, match=says):
        await engines.render(request(source, "helm"))


async def test_a_link_out_of_the_source_is_refused(engines, tmp_path):
    source = chart(tmp_path / "app", "")
    (source / "templates/b.yaml").symlink_to(write(tmp_path, {"b": manifest("b")}) / "b")
    with pytest.raises(NeedsChange, match="outside the source"):
        await engines.render(request(source, "helm"))


@pytest.mark.parametrize("name", ["a" * 54, "--debug", "a:b"])
async def test_a_name_that_is_no_release(engines, tmp_path, name):
    with pytest.raises(NeedsChange, match="cannot name a Helm release"):
        await engines.render(request(chart(tmp_path / "app", ""), "helm", name=name))


@pytest.mark.parametrize(
    ("template", "says"),
    [
        ('\n{{ required "say which size" .Values.size }}', "templates/a.yaml:2.*say which size"),
        ("kind: ConfigMap", "app/templates/a.yaml: a ConfigMap needs"),
        ('{{ repeat 8000000000 "x" }}', "needs more than 512 MiB of memory"),
    ],
)
async def test_a_fault_of_the_template(engines, tmp_path, template, says):
    with pytest.raises(NeedsChange, match=says):
        await engines.render(request(chart(tmp_path / "app", template), "helm"))


async def test_without_a_cluster_nothing_connects(engines, tmp_path):
    source = chart(tmp_path / "app", manifest("a"))
    rendered = await engines.render(request(source, "helm", lookup=Lookup(kubeconfig=b"broken")))
    assert names(rendered.objects) == ["a"]
