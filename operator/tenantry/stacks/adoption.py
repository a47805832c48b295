"""What a stack may take over from an earlier owner."""

from tenantry.apply.ownership import OWNER_ANNOTATION, Adoption, Owner
from tenantry.apply.policy import is_kept
from tenantry.kube.objects import Object, dig
from tenantry.stacks.names import CONFIGURATIONS


def is_owned_by_a(kind: str, obj: Object) -> bool:
    return _owner_of(obj).startswith(f"{kind}/")


def kept_by_a_namesake(instance: Owner) -> Adoption:
    return Adoption(lambda live: is_kept(live) and _owner_of(live) == instance.reference)


def _owner_of(obj: Object) -> str:
    return str(dig(obj, "metadata", "annotations", OWNER_ANNOTATION, default=""))


# The Lock has said that the kind is ours, so a CRD that another configuration made for it is too.
FROM_ANOTHER_CONFIGURATION = Adoption(lambda crd: is_owned_by_a(CONFIGURATIONS.kind, crd))
