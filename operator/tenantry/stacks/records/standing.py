"""What an instance's inventory tells the other replicas, which watch only its metadata.

The leader judges rollouts by this and not by statuses: an instance's owner may be able to write
those, and some kinds have none. It is stored with the notes that it repeats, in the same write.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from tenantry.apply.inventory import Inventory
from tenantry.kube.conditions import cut
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, dig
from tenantry.kube.problems import NotYet, Problem
from tenantry.kube.rest.client import Client

STANDING = "tenantry.dev/standing"
KINDS = "tenantry.dev/kinds"


@dataclass(frozen=True, slots=True)
class Standing:
    revision: str | None = None
    settings: str | None = None
    """Those of its kind under which it has last had a pass."""
    trial: int | None = None
    trouble: str | None = None
    """None if it is healthy, or on trial with no outcome yet. The text is kept only on trial."""
    failed: bool = False
    unreadable: bool = False
    """Its records cannot be used, so no pass can move it."""

    @classmethod
    def among(cls, annotations: Mapping[str, str]) -> "Standing | None":
        """None for an inventory that an earlier release has written."""
        return _parsed(annotations.get(STANDING, ""))

    def text(self) -> str:
        fields = ((name, getattr(self, name)) for name in self.__slots__)
        return json.dumps({k: v for k, v in fields if v is not None and v is not False})

    def stopped_by(self, problem: Problem, generation: int) -> Self:
        """Why is of interest only on trial, and otherwise each new message would cost a write."""
        if self.trial != generation:
            return replace(self, trouble="", failed=False)
        return replace(self, trouble=cut(problem.message), failed=not isinstance(problem, NotYet))


def _parsed(text: str) -> Standing | None:
    try:
        return Standing(**{k: v for k, v in json.loads(text).items() if k in Standing.__slots__})
    except (ValueError, AttributeError):
        return None


async def mark_unreadable(client: Client, inventory: Key) -> None:
    if metadata := dig(await client.get(SECRETS, inventory, metadata_only=True), "metadata"):
        old = Standing.among(metadata.get("annotations", {})) or Standing()
        if not old.unreadable:
            annotations = {STANDING: replace(old, unreadable=True).text()}
            patch = {"annotations": annotations, "resourceVersion": metadata["resourceVersion"]}
            await client.patch(SECRETS, inventory, {"metadata": patch})


def kinds_of(inventory: Inventory) -> str:
    """Its cluster, and the kinds that it has there."""
    kinds = {f"{ref.kind}.{ref.group}" for ref in inventory.entries}
    return " ".join([inventory.cluster, *sorted(kinds)])
