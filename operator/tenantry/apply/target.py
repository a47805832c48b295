"""The cluster that is applied to, and what can be done there to one object."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from http import HTTPStatus

from tenantry.apply import policy, refusals
from tenantry.apply.changes import Action
from tenantry.apply.drift import DriftWatch
from tenantry.apply.health import Ailment
from tenantry.apply.inventory import Entry
from tenantry.apply.ownership import Adoption, Owner, hand_over, summarize
from tenantry.apply.resolve import Wanted
from tenantry.kube.client import Client
from tenantry.kube.discovery import Discovery
from tenantry.kube.objects import Object, digest, is_deleting
from tenantry.kube.problems import ApiError, NotYet, Transient

# Apply ignores a version when it creates, and no existing object has this one. That makes
# "create, but leave alone what is there" one atomic request.
ONLY_IF_ABSENT = {"resourceVersion": "1"}


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    client: Client
    discovery: Discovery
    drift: DriftWatch
    account: str | None = None
    """Whom to apply as. Watching and deleting do without, since it may be deleted first."""

    @property
    def applying_client(self) -> Client:
        return self.client.impersonating(self.account) if self.account else self.client

    async def is_intact(self, entry: Entry) -> bool:
        """Whether the object is as our last apply left it."""
        seen = await self._observe(entry) if entry.uid else None
        return seen is not None and _is_as_applied(seen, entry)

    async def ailment(self, entry: Entry) -> Ailment | None:
        seen = await self._observe(entry)
        found: Ailment | None = seen["ailment"] if seen else ("is missing", False)
        return found

    async def put(
        self, entry: Entry, wanted: Wanted, owner: Owner, adoption: Adoption | None
    ) -> tuple[Entry, Action]:
        applying = digest(manifest := owner.mark(wanted.manifest))
        if entry.digest == applying and await self.is_intact(entry):
            return entry, Action.UNCHANGED
        # The watch has to be running before the object changes.
        await self.drift.last_seen(entry.resource, entry.key)
        try:
            live, action = await self._write(
                entry, replace(wanted, manifest=manifest), owner, adoption
            )
        except ApiError as error:
            raise refusals.explain(entry.ref, error) from None
        seen = summarize(live)
        applied = {name: seen[name] for name in ("uid", "fields", "generation")}
        return replace(entry, digest=applying, **applied), action

    async def remove(self, entry: Entry, owner: Owner, *, spare: set[str]) -> Action:
        """DELETED and KEPT both mean that nothing of the owner's is left under that name."""
        served = self.discovery.versions(entry.resource.group, entry.resource.kind)
        resource = served[0] if served and entry.resource not in served else entry.resource
        live = await self.client.get(resource, entry.key, metadata_only=True)
        if not live or not owner.has(live, entry.uid) or live["metadata"]["uid"] in spare:
            return Action.DELETED
        if policy.is_kept(live):
            return Action.KEPT
        await self.drift.last_seen(resource, entry.key)
        if not is_deleting(live):
            await self.client.delete(resource, entry.key, uid=live["metadata"]["uid"])
        lingers = await self.client.get(resource, entry.key, metadata_only=True)
        return Action.DELETING if lingers else Action.DELETED

    async def _observe(self, entry: Entry) -> Object | None:
        """From the watch, unless that may only be behind our own last write."""
        seen = await self.drift.last_seen(entry.resource, entry.key)
        if seen and _is_as_applied(seen, entry) and seen["generation"] >= entry.generation:
            return seen
        live = await self.client.get(entry.resource, entry.key)
        return live and summarize(live)

    async def _write(
        self, entry: Entry, wanted: Wanted, owner: Owner, adoption: Adoption | None
    ) -> tuple[Object, Action]:
        live = await self.client.get(entry.resource, entry.key) if entry.uid else None
        if live is None:
            try:
                request = self._send(entry, wanted.manifest, ONLY_IF_ABSENT)
                live = await self.drift.own_creation(entry.resource, entry.key, request)
                return live, Action.CREATED
            except ApiError as error:
                # What is there may also make the server call our manifest invalid.
                if (live := await self.client.get(entry.resource, entry.key)) is None:
                    raise error from None
        if is_deleting(live):
            raise NotYet("Terminating", f"{entry.ref} is being deleted", retry_in=5)
        action, uid = Action.CONFIGURED, live["metadata"]["uid"]
        if not owner.has(live, entry.uid) or entry.is_inherited:
            await self._adopt(entry, live, adoption)
            action = Action.ADOPTED
        manifest = policy.leaving_replicas(
            wanted.manifest, live, has_autoscaler=wanted.has_autoscaler
        )
        try:
            return await self._send(entry, manifest, {"uid": uid}), action
        except ApiError as error:
            may_replace = wanted.may_replace or policy.may_replace(manifest)
            if not (may_replace and refusals.is_about_immutable_field(error)):
                raise
        await self._check_successor(entry, manifest)
        await self.client.delete(entry.resource, entry.key, uid=uid)
        raise NotYet("Replacing", f"{entry.ref} is being replaced", retry_in=1)

    async def _check_successor(self, entry: Entry, manifest: Object) -> None:
        """The server validates before it finds the name taken, so a conflict means yes."""
        path = entry.resource.collection_path(entry.key.namespace)
        try:
            await self.applying_client.request(
                "POST", path, params={"dryRun": "All"}, body=manifest
            )
        except ApiError as error:
            if error.code != HTTPStatus.CONFLICT:
                raise

    async def _adopt(self, entry: Entry, live: Object, adoption: Adoption | None) -> None:
        if not adoption or not adoption.test(live):
            # Not watched, since it lacks our label, so only a retry sees it go.
            raise Transient("NameTaken", f"{entry.ref} already exists and is not ours")
        await self.take_fields(entry, live, adoption.managers, adoption.leaving)

    async def take_fields(
        self, entry: Entry, live: Object, managers: Collection[str], leaving: Collection[str]
    ) -> None:
        if fields := hand_over(live, managers, leaving):
            version = live["metadata"]["resourceVersion"]
            patch = {"metadata": {"managedFields": fields, "resourceVersion": version}}
            await self.applying_client.patch(entry.resource, entry.key, patch)

    async def _send(self, entry: Entry, manifest: Object, precondition: Object) -> Object:
        guarded = {**manifest, "metadata": {**manifest["metadata"], **precondition}}
        return await self.applying_client.apply(entry.resource, guarded)


def _is_as_applied(seen: Object, entry: Entry) -> bool:
    return (seen["uid"], seen["fields"], seen["deleting"]) == (entry.uid, entry.fields, False)
