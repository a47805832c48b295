import json

import pytest
import yaml as pyyaml
from hypothesis import given
from hypothesis import strategies as st

from tenantry.kube import yaml
from tenantry.kube.problems import NeedsChange

TRICKY = st.sampled_from(["y", "No", "1e3", "0o7", "004", "=", "~", "1:30", "2001-01-01", "<<"])
TEXT = st.text() | TRICKY
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("y", True),
        ("Off", False),
        ("=", "="),
        ("1:30", "1:30"),
        ("2001-01-01", "2001-01-01"),
        ("1e3", 1000.0),
        ("0644", 420),
        ("0o644", 420),
        ("0x1F", 31),
        ("089", 89),
        ("1_000", 1000),
        ("-_1", -1),
        ("0_x1f", 31),
        ("1e_3", 1000.0),
        ("0b-11", -3),
        (".5_", ".5_"),
        ("0x10000000000000000", "0x10000000000000000"),
        ("! 1", "1"),
        ("{1.0: a, 1e10: b, 0.123456789: c}", {"1": "a", "1e+10": "b", "0.12345679": "c"}),
        ("[&a [&a 1], *a]", [[1], 1]),
        ("1.2.3", "1.2.3"),
        ("", None),
        ("{80: a, true: b}", {"80": "a", "true": "b"}),
        ("{<<: {a: 1}, b: 2}", {"a": 1, "b": 2}),
    ],
)
def test_scalars_read_as_in_go(text, value):
    loaded = yaml.load(f"key: {text}", source="test")["key"]
    assert (loaded, type(loaded)) == (value, type(value))


@given(JSON)
def test_what_is_dumped_reads_back_here_and_in_pyyaml(value):
    assert yaml.load(yaml.dump([value]), source="test") == [value]
    assert pyyaml.load(yaml.dump([value]), pyyaml.CSafeLoader) == [value]


@pytest.mark.parametrize("text", ["-_1", "0_x1f", "1e_3", "0b-11"])
def test_text_that_only_go_takes_for_a_number_is_quoted(text):
    assert yaml.dump([text]) == f"- '{text}'\n"


def test_an_inline_value_needs_no_tag():
    assert yaml.dump_inline([True, 1, None, "1"]) == '[true, 1, null, "1"]'


@given(JSON)
def test_an_inline_value_is_one_line_and_one_node(value):
    line = yaml.dump_inline(value)
    assert "\n" not in line
    assert yaml.load(f"a: {line}\nb: [{line}]", source="test") == {"a": value, "b": [value]}


def test_a_bom_crlf_and_empty_documents_make_no_difference():
    assert yaml.load_all("\ufeff---\r\n# note\r\n---\r\na: é\r\n".encode(), source="f") == [
        {"a": "é"}
    ]


def test_an_error_names_the_line_and_does_not_quote_it():
    with pytest.raises(NeedsChange, match=r"^f\.yaml, line 2: ") as error:
        yaml.load("a: 1\ns3cret: b: c", source="f.yaml")
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("!!binary aMOp", "hé"),
        ("!!binary 8+O1", "\ufffd" * 3),
        ("!!timestamp 2001-01-01", "2001-01-01"),
        ("!!set {a, b}", {"a": None, "b": None}),
        ("!!omap [a: 1]", [{"a": 1}]),
        ("!!str 1", "1"),
        ("!!int '1'", 1),
        ("1e999", "1e999"),
        ("0x_", "0x_"),
        pytest.param("0x" + "f" * 9000, "0x" + "f" * 9000, id="long-number"),
        ("{<<: [{a: 1, b: 1}, {a: 3}], b: 2}", {"a": 1, "b": 2}),
        ("{b: 2, <<: [{a: 1, b: 1}, {a: 3}]}", {"a": 1, "b": 1}),
        ("{'<<': {a: 1}}", {"<<": {"a": 1}}),
    ],
)
def test_whatever_loads_is_json_data(text, value):
    assert yaml.load(f"key: {text}", source="test") == {"key": value}


def doubling(first, repeat):
    lines = [f"a{n + 1}: &a{n + 1} {repeat.replace('@', f'*a{n}')}" for n in range(60)]
    return "\n".join([f"a0: &a0 {first}", *lines])


REFUSED = {
    "infinity": ("a: -.inf", "no infinity"),
    "nan": ("a: .nan", "no infinity"),
    "python": ("a: !!python/name:os.getcwd ''", "tag is unknown"),
    "wrong-tag": ("a: !!int b", "does not fit"),
    "list-key": ("[a]: b", "a key is a list"),
    "cycle": ("a: &a [*a]", "no complete anchor"),
    "alias-bomb": (doubling("x", "[@, @]"), "aliases expand"),
    "merge-bomb": (doubling("{k: v}", "{<<: [@, @], n: [@, @]}"), "aliases expand"),
    "long-alias": (f"a: &a {'x' * 10**5}\nb: [{'*a, ' * 1000}]", "aliases expand"),
    "deep-flow": ("[" * 10**6, "(levels deep|nesting depth)"),
    "deep-block": ("- " * 10**6, "levels deep"),
    "deep-aliases": (doubling("x", "[[[[[@]]]]]"), "levels deep"),
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_what_json_cannot_hold_is_refused(text, cause):
    with pytest.raises(NeedsChange, match=rf"^f, line \d+: .*{cause}"):
        yaml.load_all(text, source="f")


def test_the_deepest_document_can_be_written_again():
    deepest = yaml.load("[" * yaml.MAX_DEPTH + "]" * yaml.MAX_DEPTH, source="f")
    assert yaml.load(yaml.dump(deepest), source="f") == json.loads(json.dumps(deepest))


def test_an_alias_is_a_copy():
    loaded = yaml.load("a: &a {b: [1]}\nc: *a", source="f")
    loaded["a"]["b"].append(2)
    assert loaded["c"] == {"b": [1]}
