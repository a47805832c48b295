"""Pure functions for claims on the way down, and for volumes on the way up."""

from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal

from tenantry.api.wellknown import PREFIX, SYNCED_LABEL
from tenantry.clusters.copies.retained import POLICY, SHOWN_AS, Retained
from tenantry.clusters.copies.retention import HOSTS_POLICY, request_of, shown_as
from tenantry.controller.events import reference_to
from tenantry.kube.kinds import CLAIMS, VOLUMES
from tenantry.kube.objects import Key, Object, dig, is_deleting, only
from tenantry.kube.quantities import parse_quantity
from tenantry.syncer.tenant.config import Refused, SyncConfig

PUBLIC = f"{PREFIX}super.public"
REUSES = "tenantry.dev/reuses"
"""On a host's claim: the retained volume that it was made for."""
_SOURCES = ("selector", "dataSourceRef", "dataSource")
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


def check_claim(spec: Object, host_classes: Collection[Object]) -> None:
    """Each of these could reach a volume that is somebody else's."""
    if spec.get("volumeName"):
        raise Refused("spec.volumeName can name only a volume that this tenant has retained")
    for field in _SOURCES:
        if spec.get(field) is not None:
            raise Refused(
                f"spec.{field} is not supported, nor volumes of its own: the host provisions"
            )
    if (name := spec.get("storageClassName")) is None:
        if not any(map(is_default, host_classes)):
            raise Refused("it names no StorageClass, and the host has no default", "NoClass", 60)
    elif not any(Key.of(found).name == name and is_public(found) for found in host_classes):
        raise Refused(f"the host publishes no StorageClass {name!r}", "NoClass", 60)


def check_kept_claim_serves(kept: Object, claim: Object) -> None:
    """A new claim of a kept one's name gets that volume or none, and never replaces it."""
    has, asked = kept["spec"], claim["spec"]
    unmet = [field for field in _SOURCES if asked.get(field) is not None]
    unmet += ["accessModes"] * (not set(asked["accessModes"]) <= set(has["accessModes"]))
    unmet += ["volumeMode"] * (asked.get("volumeMode") != has.get("volumeMode"))
    if unmet:
        message = (
            f"an earlier claim of its name is kept, whose volume does not fit spec.{unmet[0]};"
            " see the condition ClaimsKept of the VirtualCluster"
        )
        raise Refused(message, "ClaimKept")


def host_claim(
    claim: Object, config: SyncConfig, existing: Object | None, retained: Retained | None = None
) -> Object:
    # Once it exists its class is fixed, even if the tenant has had a default since.
    model = existing or (retained.obj if retained else claim)
    spec = only(model["spec"], "accessModes", "volumeMode", "storageClassName")
    spec["resources"] = claim["spec"]["resources"]
    # A volume that it takes over does not shrink, and so neither does its share of the quota.
    least = retained.record.request if retained else _size_granted(existing)
    if parse_quantity(least) > parse_quantity(request_of(claim)):
        spec["resources"] = {"requests": {"storage": least}}
    copy = config.copy_of(CLAIMS, claim, spec=spec)
    notes = copy["metadata"]["annotations"]
    if reused := retained.name if retained else dig(existing, "metadata", "annotations", REUSES):
        spec["volumeName"] = notes[REUSES] = reused
        spec.setdefault("storageClassName", "")
    named = claim["spec"].get("volumeName")
    if named not in (None, reused or dig(existing, "spec", "volumeName")):
        notes[SHOWN_AS] = named
    return copy


def _size_granted(copy: Object | None) -> str:
    """Not the request alone, which may be lowered after a growth that failed."""
    is_reusing = dig(copy, "metadata", "annotations", REUSES)
    asked = request_of(copy) if copy else "0"
    has: str = dig(copy, "status", "capacity", "storage", default=asked if is_reusing else "0")
    return min(asked, has, key=parse_quantity)


def was_bound(claim: Object) -> bool:
    completed = dig(claim, "metadata", "annotations", "pv.kubernetes.io/bind-completed")
    return bool(completed and claim["spec"].get("volumeName"))


def reference_of(claim: Object) -> Object:
    return reference_to(CLAIMS, Key.of(claim), claim["metadata"]["uid"])


def is_stand_in(volume: Object) -> bool:
    return bool(dig(volume, "metadata", "labels", SYNCED_LABEL))


def best_match(claim: Object, stand_ins: Iterable[Object]) -> Object | None:
    """As Kubernetes chooses: one that is reserved for the claim, or the smallest that is free."""
    asked, wanted = claim["spec"], reference_of(claim)

    def size(volume: Object) -> Decimal:
        return parse_quantity(volume["spec"]["capacity"]["storage"])

    def fits(volume: Object) -> bool:
        has = volume["spec"]
        if reserved := has.get("claimRef"):
            is_offered = only(reserved, "namespace", "name", "uid").items() <= wanted.items()
        else:
            is_same_class = has.get("storageClassName", "") == asked.get("storageClassName", "")
            is_offered = is_same_class and not asked.get("selector")
        return bool(
            is_offered
            and not is_deleting(volume)
            and size(volume) >= parse_quantity(request_of(claim))
            and set(asked["accessModes"]) <= set(has["accessModes"])
            and all(asked.get(f) == has.get(f) for f in ("volumeMode", "volumeAttributesClassName"))
        )

    fitting = filter(fits, stand_ins)
    return min(fitting, key=lambda v: ("claimRef" not in v["spec"], size(v)), default=None)


def tenant_volume(
    claim: Object, copy: Object, config: SyncConfig, policy: str, classes: Mapping[Key, Object]
) -> Object:
    spec = {**claim["spec"], "capacity": copy["status"]["capacity"], POLICY: policy}
    # A claim can come before the tenant has its default class, which the next claim will name.
    hosts_class = copy["spec"].get("storageClassName", "")
    if is_public(classes.get(Key("", hosts_class), {})):
        spec.setdefault("storageClassName", hosts_class)
    return _stand_in(shown_as(copy), spec, reference_of(claim), config)


def released_volume(volume: Retained, config: SyncConfig) -> Object:
    record = volume.record
    claim = reference_to(CLAIMS, record.claim, record.claim_uid)
    return _stand_in(record.shown_as, volume.obj["spec"], claim, config)


def _stand_in(name: str, like: Object, claim: Object, config: SyncConfig) -> Object:
    spec = {
        **only(like, "accessModes", "volumeMode", "storageClassName", "capacity", POLICY),
        "claimRef": claim,
        # Where the volume really is is the host's business.
        "csi": {"driver": "tenantry.dev", "volumeHandle": name},
    }
    # With a provisioner named, the tenant's controller leaves the deleting to that.
    notes = {"pv.kubernetes.io/provisioned-by": "tenantry.dev", HOSTS_POLICY: like[POLICY]}
    metadata = {"labels": {SYNCED_LABEL: config.root}, "annotations": notes}
    return VOLUMES.new(Key("", name), metadata=metadata, spec=spec)


def is_public(storage_class: Object) -> bool:
    return bool(dig(storage_class, "metadata", "labels", PUBLIC) == "true")


def is_default(storage_class: Object) -> bool:
    return bool(dig(storage_class, "metadata", "annotations", DEFAULT_CLASS) == "true")
