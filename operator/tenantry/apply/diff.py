"""What an apply would do, found by dry runs. Nothing here writes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from http import HTTPStatus

from tenantry.apply import scaling
from tenantry.apply.autoscalers import has_autoscaler
from tenantry.apply.inventory import Entry
from tenantry.apply.objects import policy, refusals
from tenantry.apply.objects.changes import Action, Ref
from tenantry.apply.objects.normalize import normalize
from tenantry.apply.objects.ownership import (
    OWNER_ANNOTATION,
    OWNER_LABEL,
    Adoption,
    Owner,
    check_adoptable,
)
from tenantry.apply.resolve import Wanted
from tenantry.apply.target import dry_run, if_marked
from tenantry.kube.kinds import CRDS, NAMESPACES
from tenantry.kube.objects import Key, Object, dig, digest
from tenantry.kube.problems import ApiError
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.discovery import Discovery

# kubectl's annotation repeats the whole object, a Secret's values included.
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_NOISE = {"labels": {OWNER_LABEL}, "annotations": {OWNER_ANNOTATION, LAST_APPLIED}}


@dataclass(frozen=True)
class Difference:
    """Both sides are fit to be shown: without bookkeeping, and without a Secret's values."""

    ref: Ref
    action: str
    before: Object | None
    after: Object | None


async def preview_apply(
    client: Client,
    wanted: Mapping[Ref, Wanted],
    entries: Mapping[Ref, Entry],
    owner: Owner,
    adoption: Adoption | None = None,
    *,
    discovery: Discovery | None = None,
) -> list[Difference]:
    """With a `discovery`, autoscalers that are not among `wanted` are looked for too."""
    found = []
    for ref, item in sorted(wanted.items()):
        entry = entries.get(ref) or Entry(item.resource, ref.key, "")
        if entry.outcome is not None and entry.run == digest(item.manifest):
            continue
        live, manifest = await client.get(item.resource, ref.key), owner.mark(item.manifest)
        action: str = Action.CONFIGURED if live else Action.CREATED
        if live:
            if not owner.has(live, entry.uid):
                await check_adoptable(ref, live, adoption)
                action = Action.ADOPTED
            if policy.was_scaled(live) and (
                item.has_autoscaler or (discovery and await has_autoscaler(client, discovery, ref))
            ):
                manifest = policy.without(manifest, "replicas")
            if policy.is_kept(live):
                manifest = owner.detach(manifest)
            if entry.ttl is not None and entry.ttl == policy.ttl_of(manifest):
                manifest = policy.without(manifest, policy.TTL)
        try:
            after = await dry_run(client, item.resource, manifest, live)
            if live:
                await scaling.check_kept_claims(client, ref, live, after)
        except ApiError as error:
            may_replace = policy.may_replace(manifest) or entry.run is not None
            if live and refusals.is_about_immutable_field(error) and may_replace:
                if cause := await if_marked(entry, live) or await if_marked(entry, manifest):
                    raise refusals.irreplaceable(ref, cause) from None
                action = "replaced"
            elif not _has_to_wait(ref, wanted, error, exists=bool(live)):
                raise refusals.explain(ref, error) from None
            after = manifest
        difference = difference_of(ref, action, live, after)
        if difference.before != difference.after or action == Action.ADOPTED:
            found.append(difference)
    return found


async def preview_prune(client: Client, doomed: Iterable[Entry], owner: Owner) -> list[Difference]:
    """Some of these may yet be kept for what they hold, which is looked at only then."""
    found = []
    for entry in doomed:
        live = await client.get(entry.resource, entry.key)
        if live and owner.has(live, entry.uid) and not policy.is_kept(live):
            found.append(difference_of(entry.ref, "pruned", live, None))
    return found


def _has_to_wait(ref: Ref, wanted: Mapping[Ref, Wanted], error: ApiError, *, exists: bool) -> bool:
    """Whether it needs what an earlier stage brings, which in a dry run has not happened."""
    crd = Ref.to(CRDS, Key("", wanted[ref].resource.qualified_name))
    namespace = Ref.to(NAMESPACES, Key("", ref.key.namespace))
    is_binding = ref.kind in ("RoleBinding", "ClusterRoleBinding")
    if crd in wanted and "field not declared in schema" in error.message:
        return True
    is_missing = error.code == HTTPStatus.NOT_FOUND and not exists
    return is_missing and (crd in wanted or namespace in wanted or is_binding)


def difference_of(ref: Ref, action: str, before: Object | None, after: Object | None) -> Difference:
    old, new = before and _without_noise(before), after and _without_noise(after)
    if (ref.group, ref.kind) == ("", "Secret"):
        old, new = old and _masked(old, new, "before"), new and _masked(new, old, "after")
    return Difference(ref, action, old, new)


def _without_noise(obj: Object) -> Object:
    obj = normalize(obj, namespaced=True)
    for field, names in _NOISE.items():
        given = obj["metadata"].pop(field, None) or {}
        if rest := {name: value for name, value in given.items() if name not in names}:
            obj["metadata"][field] = rest
    return obj


def _masked(secret: Object, other: Object | None, side: str) -> Object:
    masked = dict(secret)
    for field in secret.keys() & {"data", "stringData"}:
        values = secret[field] if isinstance(secret[field], dict) else {}
        masked[field] = {
            name: "***" if dig(other, field, name, default=value) == value else f"*** ({side})"
            for name, value in values.items()
        }
    return masked
