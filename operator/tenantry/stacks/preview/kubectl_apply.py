"""What `kubectl apply` would make of an instance's file."""

import json
from contextlib import suppress
from typing import Any

from tenantry.apply.diff import LAST_APPLIED
from tenantry.apply.objects.normalize import normalize
from tenantry.clusters.cluster import Cluster
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import ApiError, NeedsChange
from tenantry.kube.schema import admit, schema_in
from tenantry.stacks.spec.plan import GVK

_DRY_RUN = {"dryRun": "All", "fieldValidation": "Strict"}


async def as_applied(given: Object, live: Object, host: Cluster, new_crd: Object | None) -> Object:
    """Checked and with its defaults: by the server, unless its schema is to change as well."""
    gvk, key = GVK.of(given), Key.of(given)
    merged = _merge(_last_applied(live), normalize(given, namespaced=True), live)
    if new_crd:
        schema = schema_in(new_crd, gvk.api_version)
        admit(given, schema)
        # A field that the schema has dropped goes quietly, if the file no longer has it.
        return admit(merged, schema, strict=False)
    if (resource := await host.discovery.resolve(gvk.api_version, gvk.kind)) is None:
        raise NeedsChange("UnknownKind", f"the cluster does not serve {gvk}")
    if not live:
        path = resource.collection_path(key.namespace)
        return await host.client.request("POST", path, params=_DRY_RUN, body=merged)
    # A patch, so that a status written since we read it is no conflict.
    try:
        return await host.client.request(
            "PATCH",
            resource.path(key),
            params=_DRY_RUN,
            body=_merge_patch(live, merged),
            content_type="application/merge-patch+json",
        )
    except ApiError as error:
        # The server quotes the whole object before it names the field.
        _, is_unknown, fields = error.message.rpartition("strict decoding error: ")
        raise NeedsChange("Invalid", fields) if is_unknown else error from None


def _last_applied(live: Object) -> Any:
    """Where kubectl has left no note, the file is taken for the whole spec."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        last = json.loads(dig(live, "metadata", "annotations", LAST_APPLIED))
        # An exported file has what only the server may set, and leaving that out removes nothing.
        return normalize(last, namespaced=True)
    return {"spec": live.get("spec")}


def _merge(last: Any, given: Object, live: Any) -> Object:
    """As kubectl does: what has left the file goes, and what others have set stays."""
    merged = dict(live) if isinstance(live, dict) else {}
    last = last if isinstance(last, dict) else {}
    for name in last.keys() - given.keys():
        # kubectl's note has an empty `annotations` where the file had none.
        if name == "annotations" and isinstance(last[name], dict):
            merged[name] = _merge(last[name], {}, merged.get(name))
        else:
            merged.pop(name, None)
    for name, value in given.items():
        if isinstance(value, dict):
            merged[name] = _merge(last.get(name), value, merged.get(name))
        elif value is None:
            merged.pop(name, None)
        else:
            merged[name] = value
    return merged


def _merge_patch(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    changed = {n: _merge_patch(old.get(n), v) for n, v in new.items() if _differs(old.get(n), v)}
    return {**dict.fromkeys(old.keys() - new.keys()), **changed}


def _differs(old: Any, new: Any) -> bool:
    """To Python, true equals 1."""
    return json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True)
