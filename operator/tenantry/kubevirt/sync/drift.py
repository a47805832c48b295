"""Whether an install is still as the last sync left it."""

from dataclasses import replace

from tenantry.apply.applier import OwnedObjects
from tenantry.apply.inventory import Entry
from tenantry.apply.objects.ownership import managers_beyond_metadata
from tenantry.kube.objects import Object
from tenantry.kube.problems import Transient
from tenantry.kubevirt.install.state import Install
from tenantry.kubevirt.sync.generations import TRACKED, UNKNOWN, Generations

# `kubectl rollout restart`, and AKS, which would put its selector back into a webhook for ever.
_TOLERATED = ("kubectl-rollout", "admissionsenforcer")


async def has_drifted(install: Install, generations: Generations) -> bool:
    """What others have added to a spec counts too, and the next apply then removes it."""
    for entry in _tracked(install):
        live = await _live_generation(install, entry)
        if live > entry.generation and live != generations.expected(entry.resource, entry.key):
            generations.set(entry.resource, await _reclaim(install.owned, entry))
    try:
        applied = install.owned.inventory.having(lambda entry: not entry.is_inherited)
        return not await install.owned.target.are_intact(applied)
    except Transient:
        return True  # Such as a kind whose CRD was deleted, which a sync brings back.


async def current_generations(install: Install, generations: Generations) -> list[Object] | None:
    entries = _tracked(install)
    for entry in entries:
        expected = generations.expected(entry.resource, entry.key)
        # Our write hides the generation of an edit that came since the pass began.
        if UNKNOWN != expected < entry.generation:
            await _reclaim(install.owned, entry)
        # A later one than that of our write is expected if only what we tolerate has led to it.
        if not entry.generation < expected == await _live_generation(install, entry):
            written = entry.resource.new(entry.key, metadata={"generation": entry.generation})
            generations.set(entry.resource, written)
    generations.keep_to({(entry.resource, entry.key) for entry in entries})
    return generations.to_status() or None


async def _reclaim(owned: OwnedObjects, entry: Entry) -> Object | None:
    """Have the next apply also undo what others have added to its spec. Returns the object."""
    live = await owned.target.client.get(entry.resource, entry.key, metadata_only=True)
    if not live or not owned.owner.has(live, entry.uid):
        return None
    if strangers := managers_beyond_metadata(live).difference(_TOLERATED):
        leaving = owned.adoption.leaving if owned.adoption else ()
        await owned.target.take_fields(entry, live, strangers, leaving)
        owned.inventory.entries[entry.ref] = replace(entry, fields="")
    return live


def _tracked(install: Install) -> list[Entry]:
    entries = install.owned.inventory.entries.values()
    return [entry for entry in entries if entry.resource in TRACKED and entry.digest]


async def _live_generation(install: Install, entry: Entry) -> int:
    seen = await install.drift.last_seen(entry.resource, entry.key)
    return int(seen["generation"]) if seen and seen["uid"] == entry.uid else 0
