"""The CRDs are what the models say, and take all that those of the first release took."""

import os
from typing import Annotated

import pytest
import yaml
from pydantic import Field

from scripts import crds
from tenantry.api.clusterversion import ClusterVersion
from tenantry.api.markers import REQUIRED, SERVER_DEFAULT, Rule, Schema
from tenantry.api.model import Model
from tests.support.host import CHECKOUT, run
from tests.support.released import FIRST_RELEASE

RULES = "x-kubernetes-validations"
RELEASED = [
    "virtualclusters",
    "clusterversions",
    "stackconfigurations",
    "clustersnapshots",
    "locks",
]


# From a part of a released rule to what is in its place. The API server's own verdict on the
# new rules is tested in tests/integration/api.
REWRITTEN = {
    "cidr(self) == cidr(self).masked()": "string(cidr(self).masked()) == self.lowerAscii()",
    "'secrets']": "'secrets', 'networkpolicies', 'poddisruptionbudgets']",
    "has(self.networkPolicy)]": "has(self.networkPolicy), has(self.oidc),"
    " has(self.imagePullSecrets)]",
}
# How the new rules begin that hold for whatever lacks a field and a value which were not released.
ABOUT_NEW_FIELDS = (
    *("has(self.ingress) == (", "has(self.gateway) == (", "!has(self.oidc) || "),
    *("!has(self.nodes) || ", "has(self.nodes) == has(", "has(self.podCidr) == has("),
)


def rewritten(rule):
    for released, current in REWRITTEN.items():
        rule = rule.replace(released, current)
    return rule


def released_crd(plural):
    shown = run("git", "-C", CHECKOUT, "show", f"{FIRST_RELEASE}:manifests/crds/{plural}.yaml")
    if shown.returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(shown.stderr)
    return yaml.safe_load(shown.stdout)


def narrowings(old, new, path=""):
    """Where `new` may refuse, drop or change something that `old` stored."""
    for keyword in sorted((old.keys() | new.keys()) - {"description"}):
        before, after, place = old.get(keyword), new.get(keyword), f"{path}/{keyword}"
        if keyword == "properties":
            for name, field in (before or {}).items():
                kept = (after or {}).get(name)
                yield from narrowings(field, kept, f"{path}/{name}") if kept else [f"{path}/{name}"]
        elif keyword in ("items", "additionalProperties") and before and after:
            yield from narrowings(before, after, place)
        elif before != after and not is_wider(keyword, before, after):
            yield place


def is_wider(keyword, before, after):
    if keyword == RULES:
        # A new rule has to let a stored value stay.
        strict = {rule["rule"] for rule in after or () if not rule.get("optionalOldSelf")}
        strict = {rule for rule in strict if not rule.startswith(ABOUT_NEW_FIELDS)}
        return strict == {rewritten(rule["rule"]) for rule in before or ()}
    if keyword == "required":
        return set(after or ()) <= set(before or ())
    if None in (before, after):
        return after is None and keyword.startswith(("min", "max", "enum", "pattern"))
    if keyword == "enum":
        return set(before) <= set(after)
    return (
        after > before
        if keyword.startswith("max")
        else keyword.startswith("min") and after < before
    )


def test_the_committed_crds_are_current():
    committed = {file.name: file.read_text() for file in crds.FOLDER.iterdir()}
    assert committed == crds.files(), "run `make generate`"


@pytest.mark.parametrize("plural", RELEASED)
def test_a_crd_takes_and_keeps_all_that_the_released_one_did(plural):
    old = released_crd(plural)["spec"]
    new = yaml.safe_load(crds.files()[f"{plural}.yaml"])["spec"]
    (old_version,), (new_version,) = old["versions"], new["versions"]
    assert (old["group"], old["scope"]) == (new["group"], new["scope"])
    assert old["names"].items() <= new["names"].items()
    for field in ("name", "served", "subresources"):
        assert old_version.get(field) == new_version.get(field)
    for column in old_version.get("additionalPrinterColumns", ()):
        if column["name"] == "ClusterVersion":  # It shows the one that runs, asked for or not.
            column["jsonPath"] = ".status.clusterVersion.name"
        assert column in new_version["additionalPrinterColumns"]
    schemas = (version["schema"]["openAPIV3Schema"] for version in (old_version, new_version))
    assert list(narrowings(*schemas)) == []


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ({"properties": {}}, {"properties": {"a": {"type": "string"}}}),
        ({"items": {"enum": ["a"]}}, {"items": {"enum": ["a", "b"]}}),
        ({"maxLength": 1}, {"maxLength": 2}),
        ({"minimum": 2}, {"minimum": 1}),
        ({"pattern": "a"}, {}),
        ({"required": ["a"]}, {}),
    ],
)
def test_a_narrower_schema_is_noticed_and_a_wider_one_is_not(narrow, wide):
    assert list(narrowings(wide, narrow))
    assert not list(narrowings(narrow, wide))


@pytest.mark.parametrize("keywords", [{RULES: [{"rule": "self"}]}, {"default": 1}])
def test_a_rule_or_default_that_comes_or_goes_is_noticed(keywords):
    assert list(narrowings({}, keywords))
    assert list(narrowings(keywords, {}))


def test_a_cluster_version_gets_no_default_from_the_server():
    assert "default:" not in yaml.safe_dump(crds.crd(ClusterVersion))


def test_a_field_is_one_line_and_its_description():
    class Sample(Model):
        most_tries: Annotated[int, SERVER_DEFAULT, Schema(minimum=1), Rule("self < 9", "few")] = 3
        """How often, in
        two lines."""
        names: Annotated[list[str] | None, REQUIRED] = None
        """Whom."""

    assert crds.schema_of(Sample) == {
        "type": "object",
        "required": ["names"],
        "properties": {
            "mostTries": {
                "description": "How often, in two lines.",
                "type": "integer",
                "default": 3,
                "minimum": 1,
                RULES: [{"rule": "self < 9", "message": "few"}],
            },
            "names": {"description": "Whom.", "type": "array", "items": {"type": "string"}},
        },
    }


def test_the_generator_refuses_what_it_would_get_wrong():
    class Undescribed(Model):
        size: int = 1

    class Enforced(Model):
        size: int = Field(1, gt=0)
        """How many."""

    class Either(Model):
        size: bool | str = ""
        """How many."""

    with pytest.raises(ValueError, match=r"Undescribed\.size needs a docstring"):
        crds.schema_of(Undescribed)
    with pytest.raises(TypeError, match="enforced on reading"):
        crds.schema_of(Enforced)
    with pytest.raises(TypeError, match="cannot express"):
        crds.schema_of(Either)
