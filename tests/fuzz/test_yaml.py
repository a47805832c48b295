"""The YAML rules, by themselves and beside the real kubectl."""

import json
import re
import socket
import subprocess
import tempfile
from pathlib import Path

from tenantry.kube import yaml
from tenantry.kube.objects import json_for_go
from tenantry.kube.problems import NeedsChange
from tenantry.programs import packages
from tests.fuzz.harness import MIB, fuzz
from tests.fuzz.inputs import mutated, size

NUMBER_PARTS = [*"0011789__..-+eExXbBoOf:", "0x", "0b", "0o", "00", "9" * 9, "f" * 8, "308"]
WORDS = [
    *("y", "N", "yes", "yEs", "on", "Off", "true", "~", "null", "nULL", "<<", "=", "", ".inf"),
    *(".NaN", "2001-01-01", "2001-1-1T1:2:3Z", "a", "b", "é", "😀", "kind", "aMOp", "/w=="),
]
TAGS = ["!!str", "!!int", "!!float", "!!bool", "!!null", "!!binary", "!!merge", "!", "!x", "!!map"]
MARKS = [
    *("\n", "\n  ", "\n- ", ": ", "? ", "- ", "#", " #", "'", '"', "\\", "[", "]", "{", "}", ","),
    *("|", ">-", "|+2", "&a ", "*a", "<<: ", "\n---", "\n...", "\n%YAML 1.1", "\t", "\r", "%", "!"),
    *("\x85", "\u2028", "\xa0", "\ufeff", "\x7f", "\0", "\\ud800", "\\x", "\\/", " "),
]
MARK_BYTES = [mark.encode() for mark in MARKS]
# docs/development/fuzzing.md says why.
KNOWN_TO_DIFFER = re.compile(rb"\n\xef\xbb\xbf|\r\r\n")


def word(rng):
    if rng.random() < 0.4:
        return rng.choice(WORDS)
    return "".join(rng.choices(NUMBER_PARTS, k=rng.randint(1, 5)))


def node(rng, depth=0):
    """The text of a node, in flow style."""
    start = rng.choices(["", "&a ", f"{rng.choice(TAGS)} "], [20, 2, 1])[0]
    match rng.randrange(9) if depth < 3 else 8:
        case 0:
            return f"{start}[{', '.join(node(rng, depth + 1) for _ in range(size(rng, 3)))}]"
        case 1 | 2:
            return start + mapping(rng, depth)
        case 3:
            return rng.choice(["*a", f"'{word(rng)}'", f'{start}"{word(rng)}"'])
    return start + word(rng)


def mapping(rng, depth):
    def pair():
        if depth < 3 and rng.random() < 0.2:
            maps = [mapping(rng, depth + 1) for _ in range(2)]
            return "<<: " + rng.choice([maps[0], f"[{', '.join(maps)}]"])
        return f"{rng.choice(['a', 'b', node(rng, 3)])}: {node(rng, depth + 1)}"

    return f"{{{', '.join(pair() for _ in range(size(rng, 3)))}}}"


def text(rng):
    parts = [rng.choice([word(rng), rng.choice(MARKS)]) for _ in range(rng.choice([1, 1, 1, 2, 6]))]
    return "".join(parts)


def data(rng, depth=0):
    match rng.randrange(8) if depth < 3 else 7:
        case 0:
            return [data(rng, depth + 1) for _ in range(size(rng, 3))]
        case 1:
            return {text(rng): data(rng, depth + 1) for _ in range(size(rng, 3))}
        case 2:
            numbers = [size(rng, 2**63 - 1), rng.random() * 10.0 ** rng.randint(-30, 30), 1e22]
            return rng.choice([None, True, False, *numbers, *(-n for n in numbers)])
    return text(rng)


def file(rng):
    content = rng.choice(
        [
            f"v: {node(rng)}\n",
            f"v:\n  - {node(rng)}\n  - {word(rng)}: {word(rng)}\n",
            yaml.dump({"v": data(rng)}),
        ]
    ).encode()
    return mutated(rng, content, MARK_BYTES) if rng.random() < 0.3 else content


def typed(value):
    """To Python, 1 equals True. To Go, a whole float is an integer, of at most 64 bits."""
    if isinstance(value, dict):
        return {name: typed(item) for name, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if type(value) in (int, float):
        return "number", value if abs(value) < 2**53 else float(value)
    return value


@fuzz(cases=1500)
def test_any_file_is_json_data_or_is_refused(rng):
    content = rng.choice([file(rng), json.dumps({"v": data(rng)}).encode() * 2])
    content = mutated(rng, content, MARK_BYTES)
    try:
        documents = yaml.load_file(content, source="f")
    except NeedsChange as refusal:
        assert refusal.message.startswith("f") and refusal.message.encode()
        return
    assert (
        json.loads(json.dumps(documents, allow_nan=False, ensure_ascii=False).encode()) == documents
    )
    assert typed(yaml.load(yaml.dump(documents), source="f")) == typed(documents)


@fuzz(cases=20, memory=128 * MIB)
def test_a_large_file_costs_no_more_than_its_size(rng):
    """A piece that is repeated finds what grows faster than the text does."""
    piece = "".join(rng.choices([*MARKS, *WORDS, *NUMBER_PARTS, "a: "], k=rng.randint(1, 3)))
    start = rng.choice(["", "{", '{"a":', "a: ", "- ", "[", "é", f"a: &a {node(rng)}\nb: ["])
    content = (start + piece * (MIB // 4 // max(len(piece), 1)) + rng.choice(MARKS)).encode()
    try:
        documents = yaml.load_file(content, source="f")
    except NeedsChange:
        return
    assert len(json.dumps(documents)) < 16 * len(content) + 6 * yaml.MAX_ALIASED


def as_object(number, content):
    return b"apiVersion: example.com/v1\nkind: A\nmetadata: {name: a%d}\n%b" % (number, content)


def read_by_kubectl(contents):
    """For each file its objects, without those of a file about which kubectl complains."""
    with tempfile.TemporaryDirectory() as scratch, socket.socket() as unused:
        # It needs no server. Should it call one, then a port of ours on which nothing listens.
        unused.bind(("127.0.0.1", 0))
        for number, content in enumerate(contents):
            Path(scratch, f"a{number}.yaml").write_bytes(content)
        kubectl = [
            packages.KUBECTL.bin / "kubectl",
            f"--server=127.0.0.1:{unused.getsockname()[1]}",
        ]
        done = subprocess.run(
            [*kubectl, "annotate", "--local", "-f", scratch, "-o", "json", "absent-"],
            env={"HOME": scratch, "GOMAXPROCS": "1"},
            capture_output=True,
        )
    found, decoder, end, output = {}, json.JSONDecoder(), 0, done.stdout.decode()
    while end < len(output):
        obj, end = decoder.raw_decode(output, end)
        found[obj["metadata"]["name"]], end = obj, end + 1
    assert found, done.stderr
    return [
        None if b"/a%d.yaml" % number in done.stderr else found.get(f"a{number}")
        for number in range(len(contents))
    ]


def has_twin_keys(content, document):
    """Such as 1 and "1". Which of them kubectl keeps differs from run to run."""

    def apart(event):
        return value if isinstance(value := yaml.scalar(event), str) else f"\0{value!r}"

    def count(value):
        items = value.values() if isinstance(value, dict) else value
        return 1 + sum(map(count, items)) if isinstance(value, dict | list) else 1

    return count(yaml.load_all(content, source="f", read_scalar=apart)[0]) != count(document)


@fuzz(cases=2, memory=512 * MIB)
def test_a_file_means_what_it_does_to_kubectl(rng):
    """Where both take it. What only one of them takes ends in an error, and harms nobody."""
    contents = [as_object(number, file(rng)) for number in range(500)]
    differences, compared = [], 0
    for content, theirs in zip(contents, read_by_kubectl(contents), strict=True):
        try:
            [ours, *_] = yaml.load_file(content, source="f")
        except NeedsChange:
            continue
        if not theirs or KNOWN_TO_DIFFER.search(content) or has_twin_keys(content, ours):
            continue
        compared += 1
        if typed(ours | {"metadata": 0}) != typed(theirs | {"metadata": 0}):
            differences.append((content.split(b"\n", 3)[3], ours.get("v"), theirs.get("v")))
    assert compared > 100
    assert not differences, "\n".join(map(repr, differences))


@fuzz(cases=1, memory=512 * MIB)
def test_what_is_written_reads_back_the_same_in_kubectl(rng):
    values = [data(rng) for _ in range(500)]
    forms = [
        lambda value: yaml.dump({"v": value}).encode(),
        lambda value: f"v: {yaml.dump_inline(value)}".encode(),
        lambda value: b"v: " + json_for_go(value),
    ]
    contents = [as_object(number, rng.choice(forms)(value)) for number, value in enumerate(values)]
    differences = [
        (content.split(b"\n", 3)[3], value, theirs and theirs["v"])
        for content, value, theirs in zip(contents, values, read_by_kubectl(contents), strict=True)
        if not theirs or typed(theirs["v"]) != typed(value)
    ]
    assert not differences, "\n".join(map(repr, differences))
