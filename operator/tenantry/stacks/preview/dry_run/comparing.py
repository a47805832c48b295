"""How a rendered step differs from what is live: by a server's word, or else by a guess."""

from collections.abc import Iterable
from dataclasses import replace
from http import HTTPStatus

from tenantry.apply.diff import Difference, difference_of, preview_apply
from tenantry.apply.objects.changes import Action, Ref
from tenantry.apply.objects.ownership import Adoption
from tenantry.apply.resolve import Wanted, resolve
from tenantry.kube.kinds import CRDS, NAMESPACES
from tenantry.kube.objects import Key, Resource
from tenantry.kube.problems import NeedsChange, ignoring
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.discovery import Discovery
from tenantry.stacks.delivery.destination import Destination
from tenantry.stacks.delivery.output import (
    Output,
)
from tenantry.stacks.preview.dry_run.shown import Shown
from tenantry.stacks.spec.crd import plural_of

_ANY = Adoption(lambda _: True)


async def compare(
    shown: Shown, output: Output, earlier: Iterable[Shown], adoption: Adoption
) -> list[Difference]:
    release, slot = shown.release, shown.release.slot
    destination, owner = release.destination, release.owned.owner
    target, scope = destination.target, destination.scope
    beside = [other for other in earlier if other.release.slot is slot]
    # Those that a dry run of the earlier steps has not made, but that this one may need.
    promised = {
        ref: other.wanted.get(ref)
        for other in beside
        for ref, action in other.actions.items()
        if action == Action.CREATED and ref.kind in (CRDS.kind, NAMESPACES.kind)
    }
    needed = [item.manifest for item in promised.values() if item]
    await target.discovery.refresh()
    crds = [crd for crd in output.crds if destination.lacks(crd)]
    wanted = await resolve([*needed, *crds, *output.objects], target.discovery, scope)
    shown.wanted = {ref: item for ref, item in wanted.items() if ref not in promised}
    for ref in (ref for other in beside for ref in other.wanted.keys() & shown.wanted.keys()):
        raise NeedsChange("Invalid", f"{ref} is defined by an earlier step too")
    home = Key("", scope.namespace)
    if slot.tenant and not await target.client.get(NAMESPACES, home, metadata_only=True):
        wanted.setdefault(Ref.to(NAMESPACES, home), Wanted(NAMESPACES, NAMESPACES.new(home)))
    client, entries = target.applying_client, slot.owned.inventory.entries
    found = await preview_apply(
        client, wanted, entries, owner, adoption, discovery=target.discovery
    )
    if release.options.upgrade_crds:
        there = await resolve([c for c in output.crds if c not in crds], target.discovery, scope)
        upgrades = await preview_apply(client, there, {}, owner, _ANY)
        found += [replace(d, action=Action.CONFIGURED) for d in upgrades if d.before != d.after]
    told = {ref for other in beside for ref in other.actions}
    return [difference for difference in found if difference.ref not in told]


async def guess(
    shown: Shown, output: Output, client: Client, adoption: Adoption, *, may_adopt: bool
) -> list[Difference]:
    """All counts as new, but for what would be refused or taken over in its own namespace."""
    release = shown.release
    shown.wanted, there = await by_guessing(release.destination, output), {}
    # With consent, any object there could be read this way.
    if not (release.slot.tenant or may_adopt):
        for ref, item in shown.wanted.items():
            if ref.key.namespace == Key.of(release.slot.instance).namespace:
                with ignoring(HTTPStatus.FORBIDDEN):
                    if await client.get(item.resource, ref.key, metadata_only=True):
                        there[ref] = item
    taken = await preview_apply(client, there, {}, release.owned.owner, adoption)
    new = sorted((ref, item) for ref, item in shown.wanted.items() if ref not in there)
    return taken + [difference_of(ref, Action.CREATED, None, w.manifest) for ref, w in new]


class _Guessing(Discovery):
    """Takes a kind that is not served yet for one with a namespace."""

    def __init__(self, known: Discovery) -> None:
        self._known = known

    async def resolve(self, api_version: str, kind: str) -> Resource:
        found = self._known.versions(api_version.rpartition("/")[0], kind)
        return found[0] if found else Resource(api_version, kind, plural_of(kind))


async def by_guessing(destination: Destination, output: Output) -> dict[Ref, Wanted]:
    await (discovery := destination.target.discovery).refresh()
    objects = [*filter(destination.lacks, output.crds), *output.objects]
    return await resolve(objects, _Guessing(discovery), destination.scope)
