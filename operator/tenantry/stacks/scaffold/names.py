"""A kind's name and its plural, and names for our fields that a chart's values do not have."""

import re
import unicodedata
from collections.abc import Container

from tenantry.kube.objects import DNS_LABEL, DNS_NAME
from tenantry.kube.problems import NeedsChange
from tenantry.stacks.spec.crd import plural_of

_LONGEST = 63
_LAST_WORD = re.compile("[A-Z]?[a-z0-9]*$")
_IRREGULAR = {
    **{"person": "people", "child": "children", "datum": "data", "criterion": "criteria"},
    **{"index": "indices", "matrix": "matrices", "quiz": "quizzes", "leaf": "leaves"},
    **{"shelf": "shelves", "echo": "echoes", "hero": "heroes", "axis": "axes"},
    **{"postgres": "postgreses", "aws": "awses", "lens": "lenses"},
    **{word: word for word in ("data", "metadata", "media", "people", "apis", "repos")},
}


def kind_from(name: str) -> str:
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", errors="ignore").decode()
    kind = "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", unaccented))
    return kind if kind[:1].isalpha() else f"Stack{kind}"


def english_plural(kind: str) -> str:
    """`plural_of` names the CRDs that exist, and so has to stay as simple as it is."""
    word = _LAST_WORD.findall(kind)[0].lower()
    start = kind.lower().removesuffix(word)
    if word in _IRREGULAR:
        return start + _IRREGULAR[word]
    if word.endswith("sis"):
        return f"{start}{word.removesuffix('is')}es"
    # Metrics and Secrets, but not Redis, Ingress or Dns.
    if re.search("[aeiouy].*(?<![aiosu])s$", word):
        return kind.lower()
    return plural_of(kind)


def check_names(kind: str, plural: str, group: str) -> None:
    if not re.fullmatch("[A-Z][A-Za-z0-9]*", kind) or len(f"{kind}List") > _LONGEST:
        raise NeedsChange("Invalid", f"--kind must be a short name like WebApp, not {kind!r}")
    if not (DNS_LABEL.fullmatch(plural) and plural[0].isalpha()) or len(plural) > _LONGEST:
        raise NeedsChange("Invalid", f"--plural must be a short name like webapps, not {plural!r}")
    is_domain = "." in group and DNS_NAME.fullmatch(group)
    if not is_domain or f".{group}".endswith((".k8s.io", ".kubernetes.io")):
        message = f"--group must be a domain of yours, like apps.example.com, not {group!r}"
        raise NeedsChange("Invalid", message)


def namespace_from(name: str) -> str:
    label = "-".join(re.findall("[a-z0-9]+", name.lower()))
    return label[:_LONGEST].strip("-") or "default"


def free_field(choices: tuple[str, ...], taken: Container[str]) -> str:
    name = next((name for name in choices if name not in taken), choices[-1])
    while name in taken:
        name = f"{name}Name"
    return name
