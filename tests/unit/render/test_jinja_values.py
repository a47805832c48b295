"""A value never becomes YAML structure, and the author's text always does."""

import base64
import hashlib
import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tenantry.kube import yaml
from tenantry.kube.problems import NeedsChange
from tenantry.render.jinja import Templates
from tenantry.render.values import _MARK

HOSTILE = "a\n---\nkind: Secret"
TRICKY = st.sampled_from(
    [HOSTILE, "yes", "1e3", "004", "x: y", "<<", "", " ", "\n", "'", '"', "\\", "#", "*a", "]", "~"]
)
TEXT = st.lists(st.text() | TRICKY, min_size=1, max_size=3).map("".join)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


def render(template, **values):
    (document,) = Templates({"t": template}).render("t", values)
    return document


EVERYWHERE = Templates(
    {
        "part": "included: {{ v }}",
        "t": """\
{% macro entry(x) %}
inner: {{ x }}
block: |-
  {{ x }}
{% endmacro %}
{% macro wrap() %}
called:
  {{ caller() | indent(2) }}
{% endmacro %}
{% set captured %}{{ v }}{% endset %}
plain: {{ v }} # {{ v }}
single: '{{ v }}'
double: "{{ v }}"
quoted: {{ v | quote }}
joined: <{{ v }}-{{ v }}>
literal: |-
  {{ v }}
folded: >-
  {{ v }}
indented: |-
{{ v | indent(2) }}
keys:
  {{ v }}: 1
flow: [{{ v }}, {"{{ v }}": {{ v }}}]
macro:
  {{ entry(v) | indent(2) }}
{% include "part" %}
{% call wrap() %}inner: {{ v }}{% endcall %}
filtered:
  {% filter trim | indent(2) %}
inner: "{{ v }}"
  {% endfilter %}
captured: {{ captured }}
encoded: {{ captured | b64encode }}
digest: {{ captured | sha256 }}
length: {{ captured | length }}
""",
    }
)


@settings(max_examples=300)
@given(TEXT)
@example(f"{_MARK}0\ue001")
@example("{{ 7 * 7 }}\x00\r\n\u2028")
def test_any_string_arrives_unchanged_in_every_position(v):
    whole = "plain single double quoted literal folded indented included captured"
    assert EVERYWHERE.render("t", {"v": v}) == [
        {
            **dict.fromkeys(whole.split(), v),
            "joined": f"<{v}-{v}>",
            "keys": {v: 1},
            "flow": [v, {v: v}],
            "macro": {"inner": v, "block": v},
            "called": {"inner": v},
            "filtered": {"inner": v},
            "encoded": base64.b64encode(v.encode()).decode(),
            "digest": hashlib.sha256(v.encode()).hexdigest(),
            "length": len(v),
        }
    ]


@pytest.mark.parametrize(
    ("v", "text"),
    [(3, "3"), (1.5, "1.5"), (True, "true"), (None, "null"), ([1], "[1]"), ({"a": 1}, '{"a":1}')],
)
def test_a_value_keeps_its_type_alone_and_is_text_elsewhere(v, text):
    got = render("a: {{ v }}\nb: '{{ v }}'\nc: {{ v }}0\nd: {{ v | quote }}\ne: !!str {{ v }}", v=v)
    assert got == {"a": v, "b": text, "c": text + "0", "d": text, "e": text}
    assert type(got["a"]) is type(v)


HELM = Templates(
    {
        "t": """\
helm:
{{ v | to_yaml | indent(2) }}
jinja:
  {{ v | to_yaml | indent(2) }}
forgotten:
  {{ v | to_yaml }}
nindent: {{- v | to_yaml | nindent(2) }}
inline: {{ v | to_yaml }}
json: {{ v | to_json }}
item:
  - {{ v | to_yaml | indent(4) }}
texts:
  - |
{{ v | to_yaml | indent(4) }}
  - | {{- v | to_yaml | trim | nindent(4) }}
  - {{ v | to_yaml | quote }}
nested: |
  under:
    {{ v | to_yaml | indent(4) }}
json_text: '{{ v | to_json }}'
"""
    }
)


@given(JSON)
def test_to_yaml_is_structure_or_text_as_in_helm(v):
    (got,) = HELM.render("t", {"v": v})
    for text in got.pop("texts"):
        assert (yaml.load_all(text, source="text") or [None]) == [v]
    assert yaml.load(got.pop("nested"), source="text") == {"under": v}
    assert json.loads(got.pop("json_text")) == v
    assert got.pop("item") == [v]
    assert got == dict.fromkeys(["helm", "jinja", "forgotten", "nindent", "inline", "json"], v)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("a:\n  k: 0\n{{ m | to_yaml | indent(2) }}", {"k": 0, "b": [1], "c": "yes"}),
        ("a:\n  - 0\n  {{ m.b | to_yaml | indent(2) }}", [0, 1]),
        ("a: {<<: {{ m }}, c: mine}", {"b": [1], "c": "mine"}),
        ("a: {c: mine, <<: {{ m }}}", {"b": [1], "c": "mine"}),
        ("a: |\n{{ m | to_yaml | indent(2) }}\n", "b:\n- 1\nc: 'yes'\n"),
        ("a: |\n  top:\n{{ 'x\ny\n' | indent(4) }}\n", "top:\n  x\n  y\n"),
        ("a: |\n  say {{ m.c | quote }}\n", 'say "yes"\n'),
        ("a: |\n  {% for n in [1, 2] %}\n  {# why #}\n  {{ n }}\n  {% endfor %}\n", "1\n2\n"),
        ("a:\n  b: {% if m %}1{% endif %}\n  c: 2 {# why #}\n  d: 3", {"b": 1, "c": 2, "d": 3}),
        ("a: x{{ '-y' if not m }}", "x"),
        ("a: {{ m.b | map('string') }}", ["1"]),
        ("a: {{ 'aMOp' | b64decode }}", "hé"),
        ("a: {{ m.x.y[0].z | default(1) }}", 1),
        ("a: {{ m['items'] | default(m.keys) | default(1) }}", 1),
        ("a: {{ 0 | required('give it') }}", 0),
        ("{% filter lower %}A: {B: {{ 'X: Y' }}}{% endfilter %}", {"b": "x: y"}),
        ("{% filter replace('X', v) %}a: [X, {{ 'X' }}]{% endfilter %}", [HOSTILE, HOSTILE]),
        ("{% set x %}k: {{ v }}{% endset %}a: {{ x | b64encode | b64decode }}", f"k: {HOSTILE}"),
        ("a: {% filter b64encode %}k: {{ 1 }}{% endfilter %}", "azogMQ=="),
    ],
)
def test_what_authors_write(template, expected):
    assert render(template, m={"c": "yes", "b": [1]}, v=HOSTILE) == {"a": expected}


@pytest.mark.parametrize(
    "printed",
    [
        "{{ x ~ '' }}",
        "{{ x + '' }}",
        "{{ x[:] }}",
        "{{ x.strip() }}",
        "{{ x | safe }}",
        "{{ x | reverse | reverse }}",
        "{{ '%s%s' % (x[0], x[1:]) }}",
        "{{ '{}'.format(x) }}",
        "{{ x.split(':') | join(':') }}",
        "{% filter reverse | reverse %}{{ x }}{% endfilter %}",
        "{% autoescape true %}{{ x }}{% endautoescape %}",
    ],
)
def test_a_string_operation_on_a_block_gives_one_string(printed):
    got = render("{% set x %}k: {{ v }}{% endset %}a: " + printed, v=HOSTILE)
    assert got == {"a": f"k: {HOSTILE}"}


def test_a_field_wins_over_a_method_unless_it_is_called():
    spec = {"items": 1, "keys": 2, "values": 3}
    got = render("[{{ s.items }}, {{ s.keys }}, {{ s.values }}, {{ s.values() }}]", s=spec)
    assert got == [1, 2, 3, [1, 2, 3]]


def test_inheritance_stays_structure():
    files = {
        "base": "a:\n{% block b %}\n  b: {{ v }}\n{% endblock %}",
        "t": "{% extends 'base' %}\n{% block b %}\n{{ super() }}\n  c: 1\n{% endblock %}",
    }
    assert Templates(files).render("t", {"v": HOSTILE}) == [{"a": {"b": HOSTILE, "c": 1}}]


def test_an_import_keeps_nothing_from_the_last_render():
    library = (
        "{% set kept = namespace(v='') %}"
        "{% macro add(v) %}{% set kept.v = kept.v ~ v %}{{ kept.v }}{% endmacro %}"
    )
    templates = Templates({"lib": library, "t": "{% import 'lib' as lib %}{{ lib.add(v) }}"})
    assert [templates.render("t", {"v": v}) for v in "ab"] == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{{ m.x.y }}", "no attribute 'x'"),
        ("{{ {'greeting': 1}.greting }}", "did you mean greeting"),
        ("{{ [m.x] | to_yaml }}", "no attribute 'x'"),
        ("{% if m.x.y %}{% endif %}", "no attribute 'x'"),
        ("{{ m.x | required('set m.x') }}", "set m.x"),
        ("{{ '' | required }}", "required value is empty"),
        ("{{ v | b64decode }}", "needs the base64"),
        ("{{ v.upper }}", "cannot be printed"),
        ("{{ (v | quote)._parts }}", "unsafe"),
        ("{{ m.update(a=1) }}", "unsafe"),
        ("{{ [1] | random }}", "No filter named 'random'"),
        ("{{ lipsum() }}", "'lipsum' is undefined"),
        ("{% include 'absent' %}", "the source has no file absent"),
        ("{% include 'part' %}", "nested too deeply"),
        ("{{ v }}: c", "not valid YAML: mapping values"),
        ("*{{ v }}", "not valid YAML"),
        ("'{{ v }}\nc: 1", "not valid YAML"),
    ],
)
def test_an_error_names_the_included_file_and_its_line_but_no_value(line, cause):
    files = {
        "t": "{% for n in range(5) %}\nk{{ n }}: {{ v }}\n{% endfor %}\n{% include 'part' %}",
        "part": f"{{# note #}}\na: 1\nb: {line}\n",
    }
    with pytest.raises(NeedsChange, match=rf"^part, line 3: .*{cause}") as error:
        Templates(files).render("t", {"m": {}, "v": "s3cret\n!"})
    assert "s3cret" not in error.value.message
