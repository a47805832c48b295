"""What an apply would do, found by dry runs. Nothing here writes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from http import HTTPStatus

from tenantry.apply import policy, refusals
from tenantry.apply.changes import Action, Ref
from tenantry.apply.inventory import Entry
from tenantry.apply.normalize import normalize
from tenantry.apply.ownership import OWNER_ANNOTATION, OWNER_LABEL, Adoption, Owner
from tenantry.apply.resolve import Wanted
from tenantry.kube.client import Client
from tenantry.kube.kinds import CRDS, NAMESPACES
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import ApiError, Transient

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
) -> list[Difference]:
    found = []
    for ref, item in sorted(wanted.items()):
        live, manifest = await client.get(item.resource, ref.key), owner.mark(item.manifest)
        action: str = Action.CONFIGURED if live else Action.CREATED
        if live:
            if not owner.has(live, entries[ref].uid if ref in entries else ""):
                if not (adoption and adoption.test(live)):
                    raise Transient("NameTaken", f"{ref} already exists and is not ours")
                action = Action.ADOPTED
            manifest = policy.leaving_replicas(manifest, live, has_autoscaler=item.has_autoscaler)
        try:
            after = await _dry_run(client, item, manifest)
        except ApiError as error:
            if live and refusals.is_about_immutable_field(error) and policy.may_replace(manifest):
                action = "replaced"
            elif not _has_to_wait(ref, wanted, error, exists=bool(live)):
                raise refusals.explain(ref, error) from None
            after = manifest
        difference = _difference(ref, action, live, after)
        if difference.before != difference.after or action == Action.ADOPTED:
            found.append(difference)
    return found


async def preview_prune(client: Client, doomed: Iterable[Entry], owner: Owner) -> list[Difference]:
    found = []
    for entry in doomed:
        live = await client.get(entry.resource, entry.key)
        if live and owner.has(live, entry.uid) and not policy.is_kept(live):
            found.append(_difference(entry.ref, "pruned", live, None))
    return found


async def _dry_run(client: Client, item: Wanted, manifest: Object) -> Object:
    return await client.request(
        "PATCH",
        item.resource.path(Key.of(manifest)),
        params={"force": "true", "dryRun": "All"},
        body=manifest,
        content_type="application/apply-patch+yaml",
    )


def _has_to_wait(ref: Ref, wanted: Mapping[Ref, Wanted], error: ApiError, *, exists: bool) -> bool:
    """Whether it needs what an earlier stage brings, which in a dry run has not happened."""
    crd = Ref.to(CRDS, Key("", wanted[ref].resource.qualified_name))
    namespace = Ref.to(NAMESPACES, Key("", ref.key.namespace))
    is_binding = ref.kind in ("RoleBinding", "ClusterRoleBinding")
    if crd in wanted and "field not declared in schema" in error.message:
        return True
    is_missing = error.code == HTTPStatus.NOT_FOUND and not exists
    return is_missing and (crd in wanted or namespace in wanted or is_binding)


def _difference(ref: Ref, action: str, before: Object | None, after: Object | None) -> Difference:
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
