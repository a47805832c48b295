"""The examples, saved as people save files, give what the clean ones do, or name the cause."""

import json
import os
import re
from pathlib import Path

import pytest

from tenantry.cli.stack import commands
from tenantry.cli.terminal.files import objects_at
from tenantry.kube import yaml
from tenantry.kube.problems import NeedsChange
from tenantry.render.engines.registry import Engines
from tests.support.engines import chart_yaml, manifest, request, write
from tests.support.host import BIN, run

EXAMPLES = Path(__file__).parents[3] / "manifests/examples"
ENGINES = ("yaml", "jinja2", "helm", "kustomize")
WORDS = "Grüße, Привет, 你好, مرحبا \U0001f469\u200d\U0001f3a8"
BOM = "\ufeff"


def as_list(text):
    items = ("- " + part.replace("\n", "\n  ").rstrip(" ") for part in re.split("(?m)^---\n", text))
    return "apiVersion: v1\nkind: List\nitems:\n" + "".join(items)


def as_json(text):
    return [json.dumps(obj, indent="\t") for obj in yaml.load_all(text, source="")]


HARMLESS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: BOM + text,
    "notepad": lambda text: BOM + text.replace("\n", "\r\n"),
    "empty-documents": lambda text: f"---\n---\n# nothing\n---\n{text}---\n\n---\n",
    "non-latin-comment": lambda text: f"# {WORDS}\n{text}",
    "end-marker": lambda text: f"{text}...\n",
    "list": as_list,
}
ON_THE_COMMAND_LINE = {
    **HARMLESS,
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "joined-with-cat": lambda text: f"{BOM}# first\n{BOM}---\n{BOM}{text}",
    "json-list": lambda text: f'{BOM}{{"kind": "List", "items": [{",".join(as_json(text))}]}}',
    "json-in-a-row": lambda text: "\r\n".join(as_json(text)),
}


@pytest.fixture
async def engines():
    yield (engines := Engines())
    await engines.close()


def objects_in(path):
    return [obj for _, obj in objects_at(str(path))]


@pytest.mark.parametrize("save", ON_THE_COMMAND_LINE.values(), ids=ON_THE_COMMAND_LINE)
def test_the_examples_read_the_same(tmp_path, save):
    examples = list(EXAMPLES.rglob("*.yaml"))
    assert examples
    for example in examples:
        write(tmp_path, {"saved": save(example.read_text())})
        assert objects_in(tmp_path / "saved") == objects_in(example) != []


def test_a_folder_is_read_whatever_its_suffixes_and_litter(tmp_path):
    files = {"a.yml": manifest("a"), "b.YAML": manifest("b"), "c.yaml": "# nothing", "d.json": ""}
    files |= {"e.Json": as_json(manifest("e", f"{{a: '{WORDS}'}}"))[0], "._a.yml": b"\0\5\26\7"}
    found = objects_in(write(tmp_path, files))
    assert [(obj["metadata"]["name"], obj["data"]) for obj in found] == [
        ("a", {}),
        ("b", {}),
        ("e", {"a": WORDS}),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a:\n\tb: 1", "line 2: it is indented with a tab"),
        ("a:\n  b: 1\n\tc: 1", "line 3: it is indented with a tab"),
        ("```yaml\na: 1\n```", "line 1: it is a Markdown code fence"),
        ("a:\xa01", "line 1: it has a no-break"),
        ("a:\xa01\nb: 2", "line 1: it has a no-break"),
        ("a: 1\nb:\xa02\n\nc: 3", "line 2: it has a no-break"),
        ("spec:\n  user:\xa0me", "line 2: it has a no-break"),
        ("spec:\n\xa0\xa0user: me", "line 2: it has a no-break"),
        ("spec:\n\u3000user: me", "line 2: it has a no-break or other special space"),
        ("a: 1\nb: Grüße\n".encode("cp1252"), "line 2: this is not UTF-8 text"),
        ("a: {{ b }}", "line 1: a key is a list or a map, as .* outside a template"),
        ("a: 1".encode("utf-16-le"), "line 1: this is not UTF-8 text"),
        (manifest("a") + manifest("b"), "line 8: a second kind in one document: put ---"),
        ('{"a": 1,\n "b": "\\ud83d"}', "line 2: found invalid Unicode"),
    ],
)
def test_what_cannot_be_read_names_its_line_and_cause(tmp_path, content, cause):
    with pytest.raises(NeedsChange, match=rf"a\.yaml, {cause}"):
        objects_at(str(write(tmp_path, {"a.yaml": content})))


def test_special_spaces_in_text_stay():
    text = 'a: Note:\xa0this\n"\xa0b": 1\nc: |\n  \xa0d:\xa0e\n'
    expected = {"a": "Note:\xa0this", "\xa0b": 1, "c": "\xa0d:\xa0e\n"}
    assert yaml.load(text, source="") == yaml.load(yaml.dump(expected), source="") == expected


@pytest.mark.parametrize("engine", ENGINES)
async def test_templates_render_the_same(engines, tmp_path, engine):
    """Each object is in a file that is saved in another way."""
    data = f"\n  {WORDS}: {WORDS}\n  lines: |\n    one\n    two"
    files = {f"{name}.yaml": save(manifest(name, data)) for name, save in HARMLESS.items()}
    files |= {"short.yml": manifest("short", data), "capitals.YAML": manifest("capitals", data)}
    wanted = {name.partition(".")[0] for name in files}
    files |= {"comments.yaml": "# nothing\n", "empty.yaml": ""}
    files = {f"templates/{name}": text for name, text in files.items()}
    notepad = HARMLESS["notepad"]
    if engine == "helm":
        files |= {"Chart.yaml": notepad(chart_yaml("shop")), "values.yaml": notepad("# none\n")}
    elif engine == "kustomize":
        files["kustomization.yml"] = notepad(f"resources: {list(files)}\n")
    rendered = await engines.render(request(write(tmp_path, files), engine))
    found = {o["metadata"]["name"].removeprefix("shop-"): o["data"] for o in rendered.objects}
    assert found == {name: {WORDS: WORDS, "lines": "one\ntwo\n"} for name in wanted}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"kustomization.YAML": "resources: []"}, "only under the name kustomization.yaml"),
        ({"a.yaml": "a:\n\tb: 1"}, r"^a\.yaml, line 2: it is indented with a tab"),
        ({"a.yaml": manifest("'a,b'")}, "^kustomize: number of previous names"),
    ],
)
async def test_kustomize_names_the_cause(engines, tmp_path, files, cause):
    if "a.yaml" in files:
        files = {**files, "kustomization.yaml": "resources: [a.yaml]"}
    with pytest.raises(NeedsChange, match=cause):
        await engines.render(request(write(tmp_path, files), "kustomize"))


def init(folder):
    commands.init(str(folder), operator_namespace="a")


def test_init_makes_the_same_of_a_chart_from_windows(tmp_path, capsys):
    chart = {
        "Chart.yaml": chart_yaml("shop"),
        "values.yaml": f"greeting: {WORDS}\n",
        "templates/_helpers.tpl": "{{/* none */}}\n",
        "templates/a.yaml": manifest("a"),
    }
    init(write(tmp_path / "clean", chart))
    clean = capsys.readouterr().out
    init(write(tmp_path / "saved", {n: HARMLESS["notepad"](text) for n, text in chart.items()}))
    assert capsys.readouterr().out == clean
    assert "kind: StackConfiguration" in clean


def test_init_passes_over_what_is_hidden_or_ignored(tmp_path, capsys):
    files = {"Chart.yaml": chart_yaml("cafe\u0301s"), ".helmignore": f"{BOM}*.png\r\n"}
    write(tmp_path, {**files, "logo.png": b"\xff", ".venv/pyvenv.cfg": ""})
    (tmp_path / ".venv/python").symlink_to(BIN / "python")
    init(tmp_path)
    behaviors = yaml.load_all(capsys.readouterr().out, source="")[0]["spec"]["behaviors"]
    assert set(behaviors["source"]["files"]) == set(files)
    assert list(behaviors["crds"]) == ["Cafes.example.com/v1"]


def test_init_names_a_misspelt_chart_file(tmp_path):
    with pytest.raises(NeedsChange, match=r"chart\.yml only under the name Chart\.yaml"):
        init(write(tmp_path, {"chart.yml": chart_yaml("a"), "templates/a.yaml": manifest("a")}))


def test_the_output_is_utf_8_in_any_locale():
    example = EXAMPLES / "stacks/jinja2"
    instance = re.sub("Hello from a stack", WORDS, (example / "instance.yaml").read_text())
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = (BIN / "tenantry", "stack", "render", example / "configuration.yaml", "-")
    result = run(*command, input=instance, env=env)
    assert result.returncode == 0, result.stderr
    assert yaml.load_all(result.stdout, source="")[0]["data"] == {"index.html": WORDS}


@pytest.mark.parametrize(
    ("name", "says"),
    [("kustomization.yaml", "kubectl kustomize"), ("apps/shop.yaml", "within it are not read")],
)
def test_a_folder_that_would_be_misread_is_refused(tmp_path, name, says):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("kind: Kustomization")
    with pytest.raises(NeedsChange, match=says):
        objects_at(str(tmp_path))
