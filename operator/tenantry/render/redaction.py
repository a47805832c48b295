"""Takes values out of the errors that others write, before they reach a status, an event or a log.

A template can encode a value, cut it up, or draw it from a Secret, so searching for it is not
enough. Of an engine's error only those words stay that are known to be no value: the engine's own,
the names of files and fields, and the source's code.
"""

import asyncio
import base64
import io
import json
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tenantry.kube import yaml
from tenantry.kube.objects import Object, dig
from tenantry.kube.problems import NeedsChange, Problem, Transient
from tenantry.render.documents import files_in
from tenantry.render.error_words import ERROR_WORDS
from tenantry.render.limits import MAX_MANIFESTS
from tenantry.render.request import Request

HIDDEN = "[hidden]"
_SHORTEST_VALUE = 4  # Anything shorter is also found within words that have nothing to do with it.
_SHORTEST_PASSWORD = 6
_WORD = re.compile(r"[^\W_]+")
_CHUNK = re.compile(r"""[^\s"'`<>()\[\]{},;]+""")
_FILE = r"[\w./-]+\.(?:ya?ml|json|j2|tpl|txt)"
_PLACE = re.compile(rf"({_FILE})(:\d+){{0,2}}:?")
_POSITION = re.compile(r"\b(line|column|byte|offset|index) \d{1,5}\b|\[\d{1,2}\]|/\d{1,2}(?=[/'])")
_RUN = re.compile(rf"{re.escape(HIDDEN)}(?:[ ,:.]*{re.escape(HIDDEN)})+")
_QUOTED = re.compile(r"""(?<=")(?:[^"\\]|\\.)*(?=")|(?<=value: )[^\s:"]+|(?<=got )[^\s;]+""")
_LOGIN = re.compile(r"""(?<=://)[^\s/]*@|[^\s/"':]+:(?!//)[^\s/]*@""")
_QUERY = re.compile(r"""(?<=\w\?)[^\s"']*=[^\s"']*""")
# What a source says that is not data: its code, its keys, and what its objects are called.
_CODE = re.compile(r"\{[{%].*?[}%]\}", re.DOTALL)
_NAMES = re.compile(
    r"""^[ -]*(?:kind|name|alias|namespace|apiVersion|path|group|version): .*"""
    r"""|^[ -]*["']?[\w./-]+["']?:(?=\s)""",
    re.MULTILINE,
)
_LISTED = re.compile(r"^ *- +[\w./-]+\s*$", re.MULTILINE)
_ONLY_CODE = (".tpl", "NOTES.txt", ".schema.json")


async def redacted(error: str, request: Request, source: Path) -> str:
    """An engine's own words about `request`, whose templates are in `source`."""
    if request.shows_values:
        return error
    return await asyncio.to_thread(_known_words_only, error, request, source)


@contextmanager
def hiding_values_of(instance: Object) -> Iterator[None]:
    """In an API server's refusal of one of its objects, whose name stands before the colon."""
    try:
        yield
    except Problem as problem:
        subject, colon, cause = problem.message.partition(": ")
        is_refusal = isinstance(problem, Transient) or problem.reason == "Invalid"
        if is_refusal and cause:
            problem.message = subject + colon + _without_quoted(cause, instance, subject)
            problem.args = (problem.message,)
        raise


def _without_quoted(refusal: str, instance: Object, subject: str) -> str:
    """What `subject` has said already, and what is too short for a password, can stay."""
    values = _values_of(instance) - _words(subject)

    def quoted(match: re.Match[str]) -> str:
        text = match[0].lower()
        is_part = len(text) >= _SHORTEST_VALUE and any(text in value for value in values)
        return HIDDEN if is_part else match[0]

    return _RUN.sub(HIDDEN, _without(values, _QUOTED.sub(quoted, refusal)))


def without_values(values: Any, instance: Object, text: str) -> str:
    """For values that even the instance's readers may not see, wherever they turn up."""
    return _without(_values_beside(values, instance), text) if values else text


def holds_text_of(values: Any, instance: Object, text: str) -> bool:
    """Not a port or a short word, which is there by chance as often as not."""
    found = _values_beside(values, instance)
    return any(len(value) >= _SHORTEST_PASSWORD and value in text.lower() for value in found)


def _values_beside(values: Any, instance: Object) -> set[str]:
    names = {name: instance["metadata"].get(name) for name in ("name", "namespace")}
    return _values_of({"metadata": names, "values": values})


def without_logins(text: str) -> str:
    """Of the addresses in it, the parts that can hold a credential."""
    return _QUERY.sub(HIDDEN, _LOGIN.sub("", text))


def _known_words_only(error: str, request: Request, source: Path) -> str:
    values, own = (
        _values_of(request.instance),
        dig(request.instance, "metadata", "name", default=""),
    )
    account = (request.lookup and request.lookup.impersonate) or ""
    names = [own, account, request.namespace, *_keys_in(request.instance)]
    source = source.resolve()
    wanted = _words(error) - ERROR_WORDS - _words(" ".join(names))
    wanted -= _said_in("kustomization", yaml.dump(request.options))
    with suppress(NeedsChange, OSError):  # With less of the source known, more is hidden.
        for name, content in _texts_in(source):
            wanted -= _said_in(name, content.decode(errors="replace"))
    in_values = _words(" ".join(values))
    positions = [match.span() for match in _POSITION.finditer(error)]

    def shown(chunk: re.Match[str]) -> str:
        if (place := _PLACE.fullmatch(chunk[0])) and not _words(place[1]) & wanted:
            return chunk[0]
        words = {
            word[0].lower()
            for word in _WORD.finditer(error, *chunk.span())
            if not (word[0].isdigit() and any(a <= word.start() < b for a, b in positions))
        }
        # A known word may still be what is left of a value, as `secret` is of `*secret`.
        is_quoted = error[chunk.start() - 1 : chunk.start()] in ("'", '"', "`")
        is_value = words and is_quoted and words <= in_values and chunk[0] not in names
        if words & wanted or is_value:
            return HIDDEN + ":" * chunk[0].endswith(":")
        return chunk[0]

    return _RUN.sub(HIDDEN, _without(values, _CHUNK.sub(shown, error), sparing=_PLACE))


def _without(values: set[str], text: str, sparing: re.Pattern[str] | None = None) -> str:
    lowered = text.lower()
    found = [value for value in values if len(value) >= _SHORTEST_VALUE and value in lowered]
    if not found:
        return text
    either = "|".join(map(re.escape, sorted(found, key=len, reverse=True)))
    spared = f"{re.escape(HIDDEN)}|{sparing.pattern}" if sparing else re.escape(HIDDEN)
    pattern = re.compile(f"(?P<spared>{spared})|{either}", re.IGNORECASE)
    return pattern.sub(lambda match: match["spared"] or HIDDEN, text)


def _values_of(instance: Object) -> set[str]:
    """In lower case, also as Go quotes them and as a Secret holds them."""
    metadata, values = dig(instance, "metadata", default={}), set()
    for value in _scalars_in(
        [instance.get("spec"), instance.get("values"), dig(metadata, "annotations")]
    ):
        if value not in ("", metadata.get("name"), metadata.get("namespace")):
            encoded = base64.b64encode(value.encode(errors="replace")).decode()
            values |= {value, value.strip(), json.dumps(value, ensure_ascii=False)[1:-1], encoded}
    return {value.lower() for value in values if value}


def _scalars_in(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _scalars_in(item)
    elif not isinstance(data, bool | None):
        yield str(data)


def _keys_in(data: Any) -> Iterator[str]:
    if isinstance(data, dict):
        yield from data
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _keys_in(item)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def _said_in(name: str, text: str) -> set[str]:
    if not name.endswith(_ONLY_CODE):
        patterns = [_CODE, _NAMES, *([_LISTED] if "kustomization" in name.lower() else [])]
        text = " ".join(found for pattern in patterns for found in pattern.findall(text))
    return _words(f"{name} {text}")


def _texts_in(source: Path) -> Iterator[tuple[str, bytes]]:
    for file in files_in(source, source):
        yield from _unpacked(str(file.relative_to(source)), file.read_bytes())


def _unpacked(name: str, content: bytes) -> Iterator[tuple[str, bytes]]:
    """A subchart's archive was measured when its chart was prepared."""
    if not re.search(r"(^|/)charts/[^/]+\.tgz$", name):
        yield name, content
        return
    broken = (tarfile.TarError, OSError, EOFError)
    with suppress(*broken), tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield from _unpacked(member.name, file.read(MAX_MANIFESTS))
