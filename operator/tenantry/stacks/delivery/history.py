"""Keeps a step's history in Helm's Secrets, and decides whose that history is."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from tenantry.api.notes import StepNotes
from tenantry.kube import yaml
from tenantry.kube.durations import now, timestamp
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, dig, only
from tenantry.kube.problems import NeedsChange
from tenantry.render.documents import folder_in, objects_in
from tenantry.stacks.delivery.hooks import listed, order_of
from tenantry.stacks.delivery.output import Output
from tenantry.stacks.records.helm_secrets import DEPLOYED, FAILED, SUPERSEDED, HelmSecrets, Stored
from tenantry.stacks.spec.names import ADOPT, asks_to

NO_HELM_RECORD = "NoHelmRecord"
"""A condition's type."""
_UNFINISHED = "The instance was changed or deleted before this had finished"
_KEPT = 10  # As Helm's --history-max.


class History:
    def __init__(self, secrets: HelmSecrets, notes: StepNotes, instance: Object) -> None:
        self.secrets = secrets
        self._notes = notes
        self._instance = instance

    async def strangers(self) -> list[Stored]:
        """The revisions that are not this step's, or not yet."""
        return [stored for stored in await self.secrets.list() if not self._is_ours(stored)]

    async def latest(self) -> int:
        """Of the release that an upgrade goes on from. 0 if there is none."""
        found = await self.secrets.list() if await self._may_write() else []
        was_installed = any(not s.owner or s.status in (DEPLOYED, SUPERSEDED) for s in found)
        return found[-1].version if was_installed else 0

    async def record(
        self,
        version: int,
        status: str,
        description: str,
        *,
        fresh: Object | None,
        rebuild: Callable[[], Awaitable[Object]],
    ) -> None:
        """Without a `fresh` record, the stored one gets the status, or one is rebuilt."""
        secrets = self.secrets
        if not await self._may_write():
            owners = [stored.owner for stored in await self.strangers() if stored.owner]
            cause = f"belongs to {owners[0]}" if owners else f"exists; {ADOPT}=true takes it over"
            raise NeedsChange(NO_HELM_RECORD, f"another release of that name {cause}")
        found = {stored.version: stored.status for stored in await secrets.list()}
        is_done = not fresh and (
            found.get(version) == status
            or (
                version in found
                and await secrets.set_status(version, status, description=description)
            )
        )
        if not is_done:
            # Helm then patches as `kubectl apply` does, and meets no conflict over our fields.
            record = {**(fresh or await rebuild()), "apply_method": "csa"}
            first, last = self._instance["metadata"]["creationTimestamp"], timestamp(now())
            times = {"first_deployed": first, "last_deployed": last}
            await secrets.write(record, version, status, description=description, **times)
        self._notes.has_history |= status == DEPLOYED
        await self._settle_others(version, status)

    async def dropped_by_takeover(self, objects: list[Object]) -> list[str]:
        """What Helm's last record lists beyond these. It is only ever told, and never deleted."""
        deployed = [stored for stored in await self.strangers() if stored.status == DEPLOYED]
        if not (deployed and await self._may_write()):
            return []
        manifest = dig(await self.secrets.read(deployed[-1].version), "manifest", default="")
        with suppress(NeedsChange):
            documents = await asyncio.to_thread(yaml.load_all, str(manifest), source="the record")
            had = set(map(_name_of, objects_in(documents, source="the record")))
            return sorted(had - set(map(_name_of, objects)))
        return []

    async def delete(self) -> None:
        for stored in filter(self._is_ours, await self.secrets.list()):
            await self.secrets.delete(stored)

    async def give_back(self) -> None:
        """To Helm, which upgrades no release that is pending."""
        for stored in await self.secrets.list():
            if stored.owner == self.secrets.reference:
                if stored.is_pending:
                    await self.secrets.set_status(stored.version, FAILED, description=_UNFINISHED)
                await self.secrets.disown(stored)

    async def _settle_others(self, version: int, status: str) -> None:
        ours = [s for s in await self.secrets.list() if self._is_ours(s) and s.version != version]
        for stored in ours[::-1][_KEPT - 1 :]:
            if status == DEPLOYED or stored.status != DEPLOYED:
                await self.secrets.delete(stored)
        for stored in ours[-(_KEPT - 1) :]:
            if stored.is_pending:
                await self.secrets.set_status(stored.version, FAILED, description=_UNFINISHED)
            elif stored.status == status == DEPLOYED:
                await self.secrets.set_status(stored.version, SUPERSEDED)

    async def _may_write(self) -> bool:
        is_asked = asks_to(ADOPT, self._instance)
        return all(is_asked and not stored.owner for stored in await self.strangers())

    def _is_ours(self, stored: Stored) -> bool:
        return stored.owner == self.secrets.reference if stored.owner else self._notes.has_history


def _name_of(obj: Object) -> str:
    return f"{obj['kind']} {Key.of(obj).name}"


def title_of(record: Object) -> str:
    """As `helm list` names the chart."""
    return "{name}-{version}".format_map({"version": "", **record["chart"]["metadata"]})


def without_distant_secrets(output: Output, namespace: str) -> Output:
    """Whoever reads the record may have no right to the Secrets of another namespace."""

    def is_near(obj: Object) -> bool:
        return obj["kind"] != SECRETS.kind or Key.of(obj).namespace in ("", namespace)

    if all(map(is_near, (*output.objects, *output.hooks))):
        return output
    return Output([*filter(is_near, output.objects)], [*filter(is_near, output.hooks)])


async def rebuilt(
    secrets: HelmSecrets, output: Output, values: Object, source: Path, directory: str
) -> Object:
    """A record from stored output. It has no notes, since a new render would draw other values."""

    def build() -> Object:
        file = folder_in(source, directory) / "Chart.yaml"
        chart = yaml.load_file(file.read_bytes(), source=file.name)[0]
        named = only(chart, "apiVersion", "name", "version", "appVersion", "description")
        return {
            "name": secrets.release.name,
            "namespace": secrets.release.namespace,
            "info": {},
            "chart": {"metadata": {name: str(value) for name, value in named.items()}},
            "config": values,
            "manifest": "".join(f"---\n{yaml.dump(obj)}" for obj in output.objects),
            "hooks": list(map(_hook, output.hooks)),
        }

    return await asyncio.to_thread(build)


def _hook(obj: Object) -> Object:
    weight, name = order_of(obj)
    policies = dig(obj, "metadata", "annotations", "helm.sh/hook-delete-policy")
    return {
        "name": name,
        "kind": obj["kind"],
        "path": name,
        "manifest": yaml.dump(obj),
        "events": listed(obj, "hook"),
        "weight": weight,
        "delete_policies": listed(obj, "hook-delete-policy") if policies else [],
    }
