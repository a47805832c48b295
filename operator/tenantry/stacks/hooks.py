"""Helm's hooks, one step each pass. The inventory's notes remember which have passed."""

from contextlib import suppress

from tenantry.apply.applier import OwnedObjects
from tenantry.apply.changes import Action
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NeedsChange, NotYet

_RUN_TO_COMPLETION = {"Job", "Pod"}
_TTL = "ttlSecondsAfterFinished"
_RECHECK_SECONDS = 10


async def run_hooks(owned: OwnedObjects, hooks: list[Object], event: str, release: str) -> None:
    """Return once every hook for `event` has passed for this release."""
    notes, due = owned.inventory.notes, hooks_for(event, hooks)
    if due and dig(notes, "hooks", "release") != release:
        notes["hooks"] = {"release": release, "passed": []}
    for hook in due:
        if (name := f"{event} {_part(hook)}") not in notes["hooks"]["passed"]:
            await _run(owned, hook, event, f"{release}/{event}")
            notes["hooks"]["passed"].append(name)
            await owned.save()
    # Only now, as Helm does: a Job may need the ServiceAccount of an earlier hook.
    for hook in due:
        if "hook-succeeded" in _listed(hook, "hook-delete-policy") or _has_ttl(hook):
            await owned.remove(_part(hook))


def hooks_for(event: str, hooks: list[Object]) -> list[Object]:
    def order(hook: Object) -> tuple[int, bool, str]:
        weight = 0
        with suppress(ValueError):
            weight = int(_listed(hook, "hook-weight")[0])
        return weight, hook["kind"] in _RUN_TO_COMPLETION, hook["metadata"]["name"]

    return sorted((hook for hook in hooks if event in _listed(hook, "hook")), key=order)


async def _run(owned: OwnedObjects, hook: Object, event: str, revision: str) -> None:
    part, title = _part(hook), f"the {event} hook"
    is_from_an_earlier_run = owned.inventory.revisions.get(part) != revision
    if is_from_an_earlier_run and (old := (await owned.remove(part)).having(Action.DELETING)):
        raise NotYet(
            "RunningHook", f"{title} waits for the old {old[0]} to go", retry_in=_RECHECK_SECONDS
        )
    # A Job that removed itself before we saw it succeed would be run again.
    spec = {"spec": {k: v for k, v in hook["spec"].items() if k != _TTL}} if _has_ttl(hook) else {}
    await owned.apply(part, [{**hook, **spec}], revision=revision)
    if hook["kind"] in _RUN_TO_COMPLETION:
        for ref, (trouble, failed) in (await owned.ailments(part)).items():
            if failed:
                raise NeedsChange("HookFailed", f"{title} {ref} {trouble}; delete it to try again")
            raise NotYet("RunningHook", f"{title} {ref} {trouble}")


def _part(hook: Object) -> str:
    return f"hook {hook['kind']} {Key.of(hook)}"


def _has_ttl(hook: Object) -> bool:
    return hook["kind"] == "Job" and dig(hook, "spec", _TTL) is not None


def _listed(hook: Object, annotation: str) -> list[str]:
    text = dig(hook, "metadata", "annotations", f"helm.sh/{annotation}", default="")
    return [word.strip() for word in str(text).split(",")]
