"""The files that `stack render` and `stack diff` are given, checked as a server would."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

from tenantry.api.stackconfiguration import CONFIGURATIONS, Source, StackConfigurationSpec
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.apply.objects.normalize import normalize
from tenantry.kube.kinds import CRDS, SECRETS
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.kube.packaged import packaged_manifests
from tenantry.kube.problems import NeedsChange
from tenantry.kube.schema import PRESERVE, TEXTS, admit, check_schema, schema_in
from tenantry.stacks.preview.findings.objects import about, title_of
from tenantry.stacks.spec.crd import check_plurals, crd_for
from tenantry.stacks.spec.plan import GVK, Plan

_DATA = {PRESERVE: True, "properties": dict.fromkeys(("data", "binaryData", "stringData"), TEXTS)}


@dataclass(frozen=True)
class Configuration:
    obj: Object
    spec: StackConfigurationSpec

    @classmethod
    def checked(cls, obj: Object) -> Self:
        """Refused for whatever the API server or the operator would refuse it for."""
        with about(obj):
            if obj["apiVersion"] != CONFIGURATIONS.api_version:
                raise NeedsChange("Invalid", f"its apiVersion must be {CONFIGURATIONS.api_version}")
            obj = admit(obj, _configuration_schema())
            configuration = cls(obj, StackConfigurationSpec.model_validate(obj["spec"]))
            check_plurals(configuration.plan.schemas)
            for gvk, schema in configuration.plan.schemas.items():
                check_schema(schema.spec, f"spec.behaviors.crds.{gvk}.schema")
        return configuration

    @property
    def sources(self) -> dict[str, Source]:
        """Under the names that steps know them by."""
        return {"": self.spec.behaviors.source, **self.plan.sources}

    @cached_property
    def plan(self) -> Plan:
        return Plan.of(self.spec)


@dataclass(frozen=True)
class Files:
    configurations: dict[GVK, Configuration]
    others: list[Object]

    @classmethod
    def of(cls, given: Iterable[tuple[str, Object]]) -> Self:
        """Each object comes with the name of its file."""
        configurations: dict[GVK, Configuration] = {}
        others: dict[str, tuple[str, Object]] = {}
        for file, obj in given:
            if obj["kind"] != CONFIGURATIONS.kind:
                earlier = others.setdefault(f"{GVK.of(obj).group} {title_of(obj)}", (file, obj))
                if earlier[1] != obj:
                    files = " and ".join(dict.fromkeys((earlier[0], file)))
                    message = f"{title_of(obj)} is given twice, in {files}, and differs"
                    raise NeedsChange("Invalid", message)
                continue
            configuration = Configuration.checked(obj)
            for gvk in configuration.plan.behaviors:
                same = next((key for key in configurations if key.name == gvk.name), gvk)
                if (first := configurations.setdefault(same, configuration)) != configuration:
                    message = f"both {title_of(first.obj)} and {title_of(obj)} name {gvk}"
                    raise NeedsChange("KindTaken", message)
        return cls(configurations, [obj for _, obj in others.values()])

    @property
    def instances(self) -> list[Object]:
        """Not what merely goes with them, such as a Namespace or a RoleBinding."""
        return [o for o in self.others if self.key_for(GVK.of(o)) or _is_custom(o)]

    def key_for(self, gvk: GVK) -> GVK | None:
        """Under which a configuration names the kind, if it serves that version of it."""
        for key, configuration in self.configurations.items():
            schema = configuration.plan.schemas.get(key)
            if key.name == gvk.name and gvk.version in (
                key.version,
                *(schema.versions if schema else ()),
            ):
                return key
        return None

    def crd(self, gvk: GVK) -> Object | None:
        """The one that a configuration makes, or one that is given."""
        if gvk in self.configurations and gvk in (schemas := self.configurations[gvk].plan.schemas):
            return crd_for(gvk, schemas[gvk])
        for crd in (obj for obj in self.others if obj["kind"] == CRDS.kind):
            if f"{dig(crd, 'spec', 'names', 'kind')}.{dig(crd, 'spec', 'group')}" == gvk.name:
                check_schema(schema_in(crd, gvk.api_version), f"{title_of(crd)}: openAPIV3Schema")
                return crd
        return None

    def get(self, resource: Resource, key: Key) -> Object | None:
        """A ConfigMap or Secret, as the server would have stored it. No namespace matches any."""
        home = key.namespace
        for obj in self.others:
            is_near = not home or obj["metadata"].get("namespace", home) == home
            if is_near and (obj["kind"], obj["metadata"]["name"]) == (resource.kind, key.name):
                with about(obj):
                    stored = normalize(admit(obj, _DATA), namespaced=True)
                    _check_base64(stored, "data" if resource == SECRETS else "binaryData")
                return stored
        return None


def _is_custom(obj: Object) -> bool:
    group = GVK.of(obj).group
    return "." in group and not group.endswith(".k8s.io") and group != VIRTUAL_CLUSTERS.group


def _check_base64(obj: Object, field: str) -> None:
    for name, text in obj.get(field, {}).items():
        try:
            base64.b64decode("".join(text.split()), validate=True)
        except ValueError:
            raise NeedsChange("Invalid", f"{field}.{name} is not base64") from None


@cache
def _configuration_schema() -> Object:
    crds = {crd["metadata"]["name"]: crd for crd in packaged_manifests("crds")}
    return schema_in(crds[CONFIGURATIONS.qualified_name], CONFIGURATIONS.api_version)
