"""Tells whose copy an object on the host is, and of what, from the marks that the syncer left."""

import json
import zlib
from dataclasses import dataclass
from typing import Any, Self

from tenantry.api.wellknown import POD_SECURITY, PREFIX, SYNCED_LABEL, workload_namespace_name
from tenantry.kube import kinds
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting, only

SOURCE_NAMESPACE, SOURCE_UID = f"{PREFIX}namespace", f"{PREFIX}uid"
SOURCE_NAME = "tenantry.dev/name"
OF_TENANT = f"{PREFIX}cluster"
"""An annotation with the tenant's root namespace."""

ENFORCED_LEVEL = f"{POD_SECURITY}enforce"

_OURS = (PREFIX, "tenantry.dev/", ENFORCED_LEVEL)
_TENANTS_IN_DISGUISE = ("tenantry.dev/label-", "tenantry.dev/field-")
_LONGEST_VALUE = 300
_KEPT_METADATA = (
    *("name", "namespace", "uid", "generation", "labels", "annotations"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class HostCopy:
    resource: Resource
    key: Key
    uid: str
    root: str | None
    """Whose it is. Labels that somebody has copied to another namespace give no claim."""
    source: Key
    source_uid: str
    is_deleting: bool
    _obj: Object | bytes

    @classmethod
    def of(cls, resource: Resource, live: Object, **more: Any) -> Self:
        obj = {"metadata": only(live["metadata"], *_KEPT_METADATA), **only(live, "spec", "status")}
        if resource == kinds.PODS:
            obj["spec"] = only(live["spec"], "nodeName")
        notes, key = dig(live, "metadata", "annotations", default={}), Key.of(live)
        root = dig(live, "metadata", "labels", SYNCED_LABEL, default="")
        namespace = notes.get(SOURCE_NAMESPACE, "")
        is_in_place = (key.namespace or key.name) == workload_namespace_name(root, namespace)
        return cls(
            resource=resource,
            key=key,
            uid=live["metadata"].get("uid", ""),
            root=root if is_in_place else None,
            source=Key(namespace if resource.namespaced else "", notes.get(SOURCE_NAME, "")),
            source_uid=notes.get(SOURCE_UID, ""),
            is_deleting=is_deleting(live),
            _obj=obj,
            **more,
        )

    @property
    def obj(self) -> Object:
        """Without data, or a pod's spec. The syncer keeps it compressed."""
        if isinstance(self._obj, dict):
            return self._obj
        unpacked: Object = json.loads(zlib.decompress(self._obj))
        return unpacked

    def note(self, annotation: str) -> str:
        return str(dig(self.obj, "metadata", "annotations", annotation, default=""))


def outline_of(obj: Object) -> Object:
    """Our own marks, the plain fields of its spec and status, and a claim's sizes."""

    def short(fields: Object) -> Object:
        plain = ((name, value) for name, value in fields.items() if isinstance(value, str | int))
        return {name: value for name, value in plain if len(str(value)) <= _LONGEST_VALUE}

    outline = {part: short(obj[part]) for part in only(obj, "metadata", "spec", "status")}
    for field in ("labels", "annotations"):
        marks = dig(obj, "metadata", field, default={})
        ours = (k for k in marks if k.startswith(_OURS) and not k.startswith(_TENANTS_IN_DISGUISE))
        outline["metadata"][field] = short(only(marks, *ours))
    if asked := dig(obj, "spec", "resources", "requests", "storage"):
        outline["spec"]["resources"] = {"requests": {"storage": asked}}
    if given := dig(obj, "status", "capacity", "storage"):
        outline["status"]["capacity"] = {"storage": given}
    return outline
