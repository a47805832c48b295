"""Whether an install is still as the last sync left it."""

from tenantry.apply.generations import TRACKED, Generations
from tenantry.apply.inventory import Entry
from tenantry.kube.objects import Object
from tenantry.kube.problems import Transient
from tenantry.kubevirt.install import Install

# `kubectl rollout restart`, and AKS, which would put its selector back into a webhook for ever.
_TOLERATED = ("kubectl-rollout", "admissionsenforcer")


async def has_drifted(install: Install, generations: Generations) -> bool:
    """What others have added to a spec counts too, and the next apply then removes it."""
    for entry in _tracked(install):
        live = await _live_generation(install, entry)
        if live > entry.generation and live != generations.expected(entry.resource, entry.key):
            generations.set(
                entry.resource, await install.owned.reclaim(entry, tolerating=_TOLERATED)
            )
    try:
        return not await install.owned.is_intact()
    except Transient:
        return True  # Such as a kind whose CRD was deleted, which a sync brings back.


async def current_generations(install: Install, generations: Generations) -> list[Object] | None:
    entries = _tracked(install)
    for entry in entries:
        expected = generations.expected(entry.resource, entry.key)
        # A later one than that of our write is expected if only what we tolerate has led to it.
        if not entry.generation < expected == await _live_generation(install, entry):
            written = entry.resource.new(entry.key, metadata={"generation": entry.generation})
            generations.set(entry.resource, written)
    generations.keep_to({(entry.resource, entry.key) for entry in entries})
    return generations.to_status() or None


def _tracked(install: Install) -> list[Entry]:
    entries = install.owned.inventory.entries.values()
    return [entry for entry in entries if entry.resource in TRACKED and entry.digest]


async def _live_generation(install: Install, entry: Entry) -> int:
    seen = await install.drift.last_seen(entry.resource, entry.key)
    return int(seen["generation"]) if seen and seen["uid"] == entry.uid else 0
