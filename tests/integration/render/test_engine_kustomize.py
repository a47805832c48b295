import pytest

from tenantry.kube import yaml
from tenantry.kube.problems import NeedsChange
from tenantry.programs.tools import find_tool, run_tool
from tenantry.render.engines.registry import Engines
from tests.support.engines import AWKWARD, manifest, names, request, serving, write

BUILTIN = "apiVersion: builtin, metadata: {name: t}, kind"


@pytest.fixture
async def engines():
    yield (engines := Engines())
    await engines.close()


def overlay(name, **bindings):
    listed = [{"from": origin, "to": f"data.{key}"} for key, origin in bindings.items()]
    return {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "bindings": listed}


def kustomize(source, *overlays, spec=None, **kustomization):
    options = {"kustomize": {"overlays": list(overlays), "kustomization": kustomization}}
    return request(source, "kustomize", directory="app", spec=spec, options=options)


@pytest.fixture
def source(tmp_path):
    files = {
        "app/kustomization.yaml": "resources: [../base]\ntransformers: [../labels]",
        "base/kustomization.yaml": "namespace: data\nresources: [sql.yaml]",
        "base/sql.yaml": manifest("sql", "\n  version: '5.6'\n  size: small"),
        "labels/kustomization.yaml": "resources: [t.yaml]",
        "labels/t.yaml": f"{{{BUILTIN}: LabelTransformer, labels: {{a: b}}, "
        "fieldSpecs: [{path: metadata/labels, create: true}]}",
    }
    return write(tmp_path / "source", files)


async def test_bindings_patch_the_base(engines, source):
    bound = overlay("sql", version="spec.version", size="spec.no.such", all="spec.all")
    spec = {"version": "5.7", "all": {"list": [1, True], "count": 10_000_000}}
    wanted = kustomize(source, bound, spec=spec, namePrefix="x-", nameSuffix="-db")
    assert (await engines.render(wanted)).objects == [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "shop-sql-db", "namespace": "data", "labels": {"a": "b"}},
            "data": {"version": "5.7", "size": "small", "all": spec["all"]},
        }
    ]


@pytest.mark.parametrize("old", ["", "plain", "7"])
async def test_strings_stay_what_they_are(engines, source, old):
    spec = {f"k{n}": text for n, text in enumerate([*AWKWARD, "true", "null", "2024-01-01"])}
    data = "".join(f"\n  {key}: {old}" for key in spec) if old else "{}"
    write(source, {"base/sql.yaml": manifest("sql", data)})
    bound = overlay("sql", **{key: f"spec.{key}" for key in spec})
    assert (await engines.render(kustomize(source, bound, spec=spec))).objects[0]["data"] == spec


async def test_a_folder_of_plain_files_is_a_base(engines, tmp_path):
    write(tmp_path, {"app/a.yaml": manifest("a"), "app/more/b.yaml": manifest("b")})
    assert names((await engines.render(kustomize(tmp_path))).objects) == ["shop-a", "shop-b"]


async def test_with_names_kept_the_objects_are_kustomizes_own(engines, source):
    wanted = kustomize(source, namePrefix="x-")
    wanted.options["kustomize"]["keepNames"] = True
    own = await run_tool([await find_tool("kubectl"), "kustomize", source / "app"], env={})
    assert (await engines.render(wanted)).objects == yaml.load_all(own, source="")
    assert names((await engines.render(kustomize(source, namePrefix=""))).objects) == ["shop-sql"]


async def test_a_binding_reads_the_values(engines, source):
    wanted = kustomize(source, overlay("sql", size="values.disk"))
    wanted.instance["values"] = {"disk": "large"}
    assert (await engines.render(wanted)).objects[0]["data"]["size"] == "large"


async def test_a_component_is_a_base(engines, source):
    text = "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nresources: [../base]"
    write(source, {"app/kustomization.yaml": text})
    assert names((await engines.render(kustomize(source))).objects) == ["shop-sql"]


async def test_an_empty_base_gives_nothing(engines, tmp_path):
    write(tmp_path, {"app/a.yaml": "# nothing left"})
    assert (await engines.render(kustomize(tmp_path))).objects == []


async def test_faults_are_named(engines, source):
    with pytest.raises(NeedsChange, match="the base has no ConfigMap sq"):
        await engines.render(kustomize(source, overlay("sq.")))
    with pytest.raises(NeedsChange, match=r"engine\.kustomize\.overlays\.0\.apiVersion"):
        await engines.render(kustomize(source, {}))
    with pytest.raises(NeedsChange, match="patch directive"):
        spec = {"$patch": "delete"}
        await engines.render(kustomize(source, overlay("sql", a="spec"), spec=spec))
    write(source, {"base/kustomization.yaml": "resource: [sql.yaml]"})
    with pytest.raises(NeedsChange, match=r'base.*unknown field "resource"') as failure:
        await engines.render(kustomize(source))
    assert str(source.parent) not in failure.value.message


@pytest.mark.parametrize(
    "naming",
    [
        *(f"{field}: [X]" for field in ("resources", "Resources", "bases", "components", "crds")),
        *(f"{field}: [X]" for field in ("configurations", "generators", "patchesStrategicMerge")),
        *(f"{field}: [{{path: X}}]" for field in ("patches", "patchesJson6902", "replacements")),
        "openapi: {path: X}",
        "configMapGenerator: [{name: a, files: [key=X]}]",
        "secretGenerator: [{name: a, envs: [X]}]",
        f"transformers: ['{{{BUILTIN}: PatchTransformer, path: X}}']",
        "validators: [plugin.yaml]",
        "{resources: [sql.yaml], <<: {resources: [X]}}",
    ],
)
async def test_nothing_is_read_from_elsewhere(engines, source, tmp_path, naming):
    write(tmp_path, {"out/kustomization.yaml": "resources: [a.yaml]", "out/a.yaml": manifest("a")})
    (source / "base/link").symlink_to(tmp_path / "out")
    with serving(tmp_path) as (address, asked):
        outside = dict.fromkeys(("../../out", "link", str(tmp_path / "out")), "outside the source")
        for place, says in {f"{address}/out/a.yaml": "is remote", **outside}.items():
            plugin = f"{{{BUILTIN}: ReplacementTransformer, replacements: [{{path: {place}}}]}}"
            text = naming.replace("X", place)
            write(source, {"base/kustomization.yaml": text, "base/plugin.yaml": plugin})
            with pytest.raises(NeedsChange, match=f"^base/.*{says}"):
                await engines.render(kustomize(source))
        with pytest.raises(NeedsChange, match=r"^engine\.kustomize.*is remote"):
            await engines.render(kustomize(source, components=[address]))
    assert not asked


@pytest.mark.parametrize(
    "text",
    [
        "transformers: [plugin.yaml]",
        f"transformers: ['{{{BUILTIN}: PatchTransformer, path: X, <<: {{path: sql.yaml}}}}']",
        "  resources:\n    - ../../out\n\ufeff  resources: [sql.yaml]",
    ],
)
async def test_what_kustomize_could_read_in_another_way_is_refused(engines, source, tmp_path, text):
    write(tmp_path, {"out/kustomization.yaml": "resources: [a.yaml]", "out/a.yaml": manifest("a")})
    plugin = f"{{{BUILTIN}: PatchTransformer, path: X, <<: {{path: sql.yaml}}}}"
    write(source, {"base/kustomization.yaml": text, "base/plugin.yaml": plugin})
    with pytest.raises(NeedsChange, match=r"^base/.*(sets a key again|byte order mark)"):
        await engines.render(kustomize(source))


async def test_an_inline_plugin_that_we_cannot_read_does_not_pass_for_a_file(engines, source):
    entry = f"{{{BUILTIN}: LabelTransformer, labels: {{a: !odd b}}}}"
    harmless = (source / "labels/t.yaml").read_text()
    write(
        source, {"base/kustomization.yaml": f"transformers: ['{entry}']", f"base/{entry}": harmless}
    )
    with pytest.raises(NeedsChange, match=r"^base/.*a tag is unknown"):
        await engines.render(kustomize(source))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("helmCharts: [{name: a}]", "use the helm engine"),
        (f"generators: ['{{{BUILTIN}: HelmChartInflationGenerator}}']", "use the helm engine"),
        ("generators: ['{apiVersion: example.com/v1, kind: Run}']", "plugins are not run"),
        ("resources: ['git@127.0.0.1:base.git']", "is remote"),
    ],
)
async def test_no_other_program_is_run(engines, source, text, says):
    with pytest.raises(NeedsChange, match=says):
        await engines.render(kustomize(write(source, {"base/kustomization.yaml": text})))
