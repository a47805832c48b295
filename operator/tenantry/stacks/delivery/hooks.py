"""Helm's hooks, one step each pass. The inventory's notes remember which have passed.

A hook's object is deleted when Helm would delete it, and at no other time.
"""

from contextlib import suppress

from tenantry.api.notes import FailedHook, HookProgress, StepNotes
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.jobs import run_again
from tenantry.apply.objects.changes import Action
from tenantry.apply.objects.policy import ttl_of
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NeedsChange, NotYet
from tenantry.stacks.spec.grants import roles_first
from tenantry.stacks.spec.names import HOOK_PART, RETRY

_RUN_TO_COMPLETION = {"Job", "Pod"}
_BEFORE, _SUCCEEDED, _FAILED = "before-hook-creation", "hook-succeeded", "hook-failed"
_RECHECK_SECONDS = 10


async def run(
    owned: OwnedObjects, notes: StepNotes, hooks: list[Object], event: str, release: str
) -> None:
    """Return once every hook for `event` has passed for this release."""
    due = hooks_for(event, hooks)
    if not due:
        return
    if owned.target.account:
        due = roles_first(due)
    if notes.hooks is None or notes.hooks.release != release:
        notes.hooks = HookProgress(release=release, passed=[])
    progress, passed = notes.hooks, notes.hooks.passed
    if event in passed:
        return
    if progress.failed and progress.failed.event == event:
        await _stay_failed(owned, due, progress, progress.failed)
    for hook in due:
        if _name(event, hook) not in passed:
            if failure := await _run_one(owned, hook, event, f"{release}/{event}"):
                progress.failed = failed = FailedHook(event=event, part=_part(hook), why=failure)
                await owned.save()
                await _stay_failed(owned, due, progress, failed)
                raise NotYet("RunningHook", f"{failure}, and runs again", retry_in=1)
            passed.append(_name(event, hook))
            await owned.save()
    # Only now: a Job may need the ServiceAccount of an earlier hook.
    for hook in reversed(due):
        await _delete_by(_SUCCEEDED, owned, hook)
    passed.append(event)
    await owned.save()


async def forget_other_release(owned: OwnedObjects, notes: StepNotes, release: str) -> None:
    """An edit that was undone and is made again is a new upgrade, with all its hooks."""
    revisions = owned.inventory.revisions
    if notes.hooks and notes.hooks.release != release:
        for part, revision in list(revisions.items()):
            if part.startswith(HOOK_PART) and revision.startswith(f"{notes.hooks.release}/"):
                del revisions[part]
        notes.hooks = None
        await owned.save()


async def retry_failed(owned: OwnedObjects, notes: StepNotes) -> None:
    if (progress := notes.hooks) and progress.failed:
        await owned.prune(progress.failed.part)
        progress.failed = None


def hooks_for(event: str, hooks: list[Object]) -> list[Object]:
    """By weight and name. Helm has already put them in the order of their kinds."""
    return sorted((hook for hook in hooks if event in listed(hook, "hook")), key=order_of)


def order_of(hook: Object) -> tuple[int, str]:
    weight = 0
    with suppress(ValueError):
        weight = int(listed(hook, "hook-weight")[0])
    return weight, hook["metadata"]["name"]


def delete_policies(hook: Object) -> set[str]:
    if hook["kind"] == CRDS.kind:
        return set()
    return set(listed(hook, "hook-delete-policy", default=_BEFORE))


async def _run_one(owned: OwnedObjects, hook: Object, event: str, revision: str) -> str | None:
    """Says how it has failed, if it has."""
    part, title = _part(hook), f"the {event} hook"
    if owned.inventory.revisions.get(part) != revision:
        if _BEFORE in delete_policies(hook):
            await owned.adopt(part, hook)
            for old in (await owned.prune(part)).having(Action.DELETING):
                message = f"{title} waits for the old {old} to go"
                raise NotYet("RunningHook", message, retry_in=_RECHECK_SECONDS)
        run_again(owned.inventory, part, afresh=False)
    await owned.apply(part, [hook], revision=revision, once=True)
    if hook["kind"] in _RUN_TO_COMPLETION:
        for ref, (trouble, failed) in (await owned.unhealthy(part)).items():
            if failed:
                return f"{title} {ref} {trouble}"
            raise NotYet("RunningHook", f"{title} {ref} {trouble}")
    return None


async def _stay_failed(
    owned: OwnedObjects, due: list[Object], progress: HookProgress, failed: FailedHook
) -> None:
    """Raise, unless the user has deleted the object that failed in order to try again."""
    event, position = failed.event, [*map(_part, due)].index(failed.part)
    hook = due[position]
    await _delete_by(_FAILED, owned, hook)
    for earlier in due[:position]:
        if _SUCCEEDED in delete_policies(earlier) and _name(event, earlier) in progress.passed:
            await _delete_by(_SUCCEEDED, owned, earlier)
            progress.passed.remove(_name(event, earlier))
            await owned.save()
    if _FAILED in delete_policies(hook) or ttl_of(hook) is not None:
        advice = f"give the instance's annotation {RETRY} a new value to try again"
    elif any(is_final for _, is_final in (await owned.unhealthy(failed.part)).values()):
        advice = "delete it to try again"
    else:
        progress.failed = None
        return
    raise NeedsChange("HookFailed", f"{failed.why}; {advice}")


async def _delete_by(policy: str, owned: OwnedObjects, hook: Object) -> None:
    if policy in delete_policies(hook):
        await owned.prune(_part(hook))


def _name(event: str, hook: Object) -> str:
    return f"{event} {_part(hook)}"


def _part(hook: Object) -> str:
    return f"{HOOK_PART}{hook['kind']} {Key.of(hook)}"


def listed(hook: Object, annotation: str, default: str = "") -> list[str]:
    text = dig(hook, "metadata", "annotations", f"helm.sh/{annotation}", default=default)
    return [word.strip().lower() for word in str(text).split(",")]
