"""The annotations with which an instance's owner steers it, and the names of its parts."""

from tenantry.apply.inventory import Entry
from tenantry.kube.objects import Object, dig

SUSPEND = "tenantry.dev/suspend"
SKIP_HOOKS = "tenantry.dev/skip-hooks"
ADOPT = "tenantry.dev/adopt"
RETRY = "tenantry.dev/retry"
REFRESH = "tenantry.dev/refresh"
CREATED_FOR = "tenantry.dev/created-for"
"""On a release's namespace in a tenant, which that instance's templates may then render too."""
# The inventory has a part for each step, and one for each Helm hook.
CHILDREN = "children"
GIVEN_UP = "given up"
"""The part for what one step no longer renders, and another may yet want."""
HOOK_PART = "hook "
OUTPUTS = "#outputs"
"""Stands for a step, whose one object is the Secret with the secret outputs."""


def asks_to(annotation: str, instance: Object) -> bool:
    return bool(dig(instance, "metadata", "annotations", annotation) == "true")


def part_of(step: str) -> str:
    return f"{CHILDREN} {step}".rstrip()


def is_hook(entry: Entry) -> bool:
    return entry.part.startswith(HOOK_PART)
