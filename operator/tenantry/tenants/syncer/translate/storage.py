"""Claims, ConfigMaps and Secrets on the way down; volumes and StorageClasses on the way up."""

from collections.abc import Collection

from tenantry.kube import kinds
from tenantry.kube.events import reference_to
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.tenants.names import PREFIX, SYNCED_LABEL
from tenantry.tenants.syncer.site import Refused, Site, only

PUBLIC = f"{PREFIX}super.public"
HOSTS_POLICY = "tenantry.dev/reclaim-policy"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
# Not that of a service account's token, which the host would fill with one of its own.
_SECRET_TYPES = ("kubernetes.io/dockerconfigjson", "kubernetes.io/dockercfg", "kubernetes.io/tls")


def host_data(resource: Resource, obj: Object, site: Site) -> Object:
    fields = only(obj, "data", "binaryData")
    if resource == kinds.SECRETS:
        fields["type"] = obj["type"] if obj.get("type") in _SECRET_TYPES else "Opaque"
    return site.copy_of(resource, obj, **fields)


def check_claim(spec: Object, host_classes: Collection[Object]) -> None:
    """Each of these could reach a volume that is somebody else's."""
    for field in ("volumeName", "selector", "dataSourceRef", "dataSource"):
        if spec.get(field) is not None:
            raise Refused(
                f"spec.{field} is not supported, nor volumes of its own: the host provisions"
            )
    if (name := spec.get("storageClassName")) is None:
        if not any(map(_is_default, host_classes)):
            raise Refused("it names no StorageClass, and the host has no default", "NoClass", 60)
    elif not any(Key.of(found).name == name and is_public(found) for found in host_classes):
        raise Refused(f"the host publishes no StorageClass {name!r}", "NoClass", 60)


def host_claim(claim: Object, site: Site, existing: Object | None) -> Object:
    # Once it exists its class is fixed, even if the tenant has had a default since.
    fixed = only((existing or claim)["spec"], "accessModes", "volumeMode", "storageClassName")
    return site.copy_of(kinds.CLAIMS, claim, spec=fixed | only(claim["spec"], "resources"))


def tenant_volume(claim: Object, copy: Object, site: Site, reclaim_policy: str) -> Object:
    """Set aside for the claim, so that the tenant's own controller binds them."""
    name = claim["spec"].get("volumeName") or copy["spec"]["volumeName"]
    spec = {
        **only(claim["spec"], "accessModes", "volumeMode", "storageClassName"),
        "capacity": copy["status"]["capacity"],
        "claimRef": reference_to(kinds.CLAIMS, Key.of(claim), claim["metadata"]["uid"]),
        "persistentVolumeReclaimPolicy": reclaim_policy,
        # Where the volume really is is the host's business.
        "csi": {"driver": "tenantry.dev", "volumeHandle": name},
    }
    # With a provisioner named, the tenant's controller leaves the deleting to that.
    notes = {"pv.kubernetes.io/provisioned-by": "tenantry.dev", HOSTS_POLICY: reclaim_policy}
    metadata = {"labels": {SYNCED_LABEL: site.root}, "annotations": notes}
    return kinds.VOLUMES.new(Key("", name), metadata=metadata, spec=spec)


def tenant_class(storage_class: Object, site: Site) -> Object:
    """Without its parameters, which can name the host's Secrets."""
    metadata = {
        "labels": {SYNCED_LABEL: site.root},
        "annotations": {_DEFAULT_CLASS: str(_is_default(storage_class)).lower()},
    }
    shown = ("provisioner", "reclaimPolicy", "volumeBindingMode", "allowVolumeExpansion")
    key = Key.of(storage_class)
    return kinds.STORAGE_CLASSES.new(key, metadata=metadata, **only(storage_class, *shown))


def is_public(storage_class: Object) -> bool:
    return bool(dig(storage_class, "metadata", "labels", PUBLIC) == "true")


def _is_default(storage_class: Object) -> bool:
    return bool(dig(storage_class, "metadata", "annotations", _DEFAULT_CLASS) == "true")
