"""The cluster that is applied to, and what can be done there to one object."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus

from tenantry.apply import scaling
from tenantry.apply.drift import DriftWatch
from tenantry.apply.inventory import Entry, Scaler
from tenantry.apply.objects import policy, refusals, repairs
from tenantry.apply.objects.changes import Action
from tenantry.apply.objects.equivalents import for_server_side_apply
from tenantry.apply.objects.health import Unhealthy, waits_for_consumer
from tenantry.apply.objects.ownership import (
    Adoption,
    Owner,
    check_adoptable,
    hand_over,
    has_fields,
    summarize,
)
from tenantry.apply.resolve import Wanted
from tenantry.kube.objects import Key, Object, Resource, dig, digest, is_deleting, only
from tenantry.kube.problems import ApiError, NotYet, Transient, despite_conflicts, ignoring
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.discovery import Discovery

# Apply ignores a version when it creates, and no existing object has this one. That makes
# "create, but leave alone what is there" one atomic request.
ONLY_IF_ABSENT = {"resourceVersion": "1"}
MARKED = "it is marked to stay"
_REPAIRS = 3

# Given an object's metadata, says why it must not be deleted. Empty if it may.
Objection = Callable[[Entry, Object], Awaitable[str]]


async def if_marked(_: Entry, live: Object) -> str:
    return MARKED if policy.is_kept(live) else ""


async def dry_run(
    client: Client, resource: Resource, manifest: Object, live: Object | None = None
) -> Object:
    """With `live`, it also foresees what `Target` does about an obstacle there."""
    try:
        return await _apply(client, resource, manifest, dryRun="All")
    except ApiError as error:
        if not (live and (obstacles := repairs.obstacles(manifest, live, error))):
            raise
    as_now = {path: repairs.counterpart(manifest, live, path) for path in obstacles}
    after = await _apply(client, resource, repairs.with_maps(manifest, as_now), dryRun="All")
    return repairs.with_maps(after, obstacles)


async def _apply(client: Client, resource: Resource, manifest: Object, **params: str) -> Object:
    repairs_left = _REPAIRS
    while True:
        try:
            return await client.request(
                "PATCH",
                resource.path(Key.of(manifest)),
                params={"force": "true", **params},
                body=for_server_side_apply(manifest),
                content_type="application/apply-patch+yaml",
            )
        except ApiError as error:
            repaired = repairs.without_nulls(manifest, error)
            if repaired == manifest or not repairs_left:
                raise
            manifest, repairs_left = repaired, repairs_left - 1


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    client: Client
    discovery: Discovery
    drift: DriftWatch
    account: str | None = None
    """Whom to apply as. Watching and deleting do without, since it may be deleted first."""
    account_group: str | None = None

    @property
    def applying_client(self) -> Client:
        client, account = self.client, self.account
        return client.impersonating(account, self.account_group) if account else client

    async def are_intact(self, entries: Iterable[Entry]) -> bool:
        for entry in entries:
            if not await self.is_intact(entry):
                return False
        return True

    async def is_intact(self, entry: Entry) -> bool:
        """Whether the object is as our last apply left it, and its autoscaler too."""
        if entry.outcome is not None:
            return True
        seen = await self._observe(entry) if entry.uid else None
        if seen is None or not _is_as_applied(seen, entry) or "tied" in seen:
            return False
        if entry.scaler == "cluster":
            return await self.drift.autoscalers.scale(entry.ref, self.discovery)
        return entry.scaler is not None or "scaled" not in seen

    async def check_readable(self, entry: Entry) -> None:
        """A watch is filled by a list, which may be all that is allowed."""
        await self.drift.last_seen(entry.resource, entry.key)
        if entry.resource not in self.drift.readable:
            try:
                await self.client.get(entry.resource, entry.key, metadata_only=True)
            except ApiError as error:
                message = f"cannot watch {entry.resource.qualified_name}: {error.message}"
                raise Transient(error.reason, message) from None
            self.drift.readable.add(entry.resource)

    async def check_writable(self, resource: Resource, key: Key) -> None:
        """We delete with our own rights, and so must not take on what the account has none over."""
        if self.account:
            await self.applying_client.request(
                "PATCH",
                resource.path(key),
                params={"dryRun": "All"},
                body={},
                content_type="application/merge-patch+json",
            )

    async def why_unhealthy(self, entry: Entry) -> Unhealthy | None:
        if entry.outcome is not None:
            return (entry.outcome, True) if entry.outcome else None
        if (seen := await self._observe(entry)) is None:
            return "is missing", False
        if await waits_for_consumer(self.client, seen.get("class")):
            return None
        found: Unhealthy | None = seen["unhealthy"]
        return found

    async def outcome(self, entry: Entry) -> str | None:
        """Of a Job: how it has failed, or empty if it is complete. None until then."""
        seen = await self._observe(entry)
        if not seen or seen["uid"] != entry.uid:
            return None
        trouble, has_failed = seen["unhealthy"] or ("", True)
        return trouble if has_failed else None

    async def put(
        self,
        entry: Entry,
        wanted: Wanted,
        owner: Owner,
        adoption: Adoption | None,
        objection: Objection = if_marked,
    ) -> tuple[Entry, Action]:
        applying = digest(manifest := owner.mark(wanted.manifest))
        ttl = policy.ttl_of(manifest) if wanted.runs_once else None
        run = None if ttl is None else digest(wanted.manifest)
        if run and await self._has_run(entry, run, applying):
            return replace(entry, run=run, outcome=entry.outcome or ""), Action.UNCHANGED
        lost_scaler = entry.scaler == "manifests" and not wanted.has_autoscaler
        is_same = (entry.digest, entry.run) == (applying, run) and not lost_scaler
        if is_same and await self.is_intact(entry):
            return entry, Action.UNCHANGED
        # The watch has to be running before the object changes.
        await self.drift.last_seen(entry.resource, entry.key)
        if entry.outcome is not None and await self._make_way(entry, owner, objection):
            raise NotYet("Replacing", f"{entry.ref} is being replaced", retry_in=1)
        wanted = replace(wanted, manifest=policy.without(manifest, policy.TTL) if run else manifest)
        write = partial(self._write, entry, wanted, owner, adoption, objection)
        try:
            live, action, scaler = await despite_conflicts(write)
        except ApiError as error:
            if run and entry.run and refusals.is_about_immutable_field(error):
                message = f"{entry.ref} runs again once it has ended; delete it to start now"
                raise NotYet("Progressing", message) from None
            raise refusals.explain(entry.ref, error) from None
        seen = summarize(live)
        applied = {name: seen[name] for name in ("uid", "fields", "generation")}
        applied.update(run=run, ttl=ttl, outcome=None, scaler=scaler)
        return replace(entry, digest=applying, **applied), action

    async def remove(
        self, entry: Entry, owner: Owner, *, spare: set[str], objection: Objection = if_marked
    ) -> Action:
        """DELETED and KEPT both mean that nothing of the owner's is left under that name."""
        return await despite_conflicts(partial(self._remove, entry, owner, spare, objection))

    async def _remove(
        self, entry: Entry, owner: Owner, spare: set[str], objection: Objection
    ) -> Action:
        resource = self._served(entry)
        live = await self.client.get(resource, entry.key, metadata_only=True)
        if not live or not owner.has(live, entry.uid) or live["metadata"]["uid"] in spare:
            return Action.DELETED
        if await objection(replace(entry, resource=resource), live):
            return Action.KEPT
        await self.drift.last_seen(resource, entry.key)
        if not is_deleting(live):
            await self.client.delete_unchanged(resource, live)
        lingers = await self.client.get(resource, entry.key, metadata_only=True)
        return Action.DELETING if lingers else Action.DELETED

    async def hand_back(self, entry: Entry, *, detaching: Owner | None = None) -> None:
        """Give a Job the TTL that was held back, and keep the collector off what is to stay."""
        resource = self._served(entry)
        live = await self.client.get(resource, entry.key, metadata_only=True)
        if not live or live["metadata"]["uid"] != entry.uid:
            return
        patch: Object = {} if entry.ttl is None else {"spec": {policy.TTL: entry.ttl}}
        references = dig(live, "metadata", "ownerReferences", default=[])
        others = [r for r in references if not detaching or r["uid"] != detaching.uid]
        if patch or others != references:
            version = live["metadata"]["resourceVersion"]
            patch["metadata"] = {"resourceVersion": version, "ownerReferences": others or None}
            await self.client.patch(resource, entry.key, patch)

    def _served(self, entry: Entry) -> Resource:
        served = self.discovery.versions(entry.resource.group, entry.resource.kind)
        return served[0] if served and entry.resource not in served else entry.resource

    async def _has_run(self, entry: Entry, run: str, applying: str) -> bool:
        if entry.run is None and entry.digest == applying:
            # It was applied with its TTL, so that only its absence tells that it has ended.
            return await self._observe(entry) is None
        return entry.run == run and entry.outcome is not None

    async def _make_way(self, entry: Entry, owner: Owner, objection: Objection) -> bool:
        """Remove a Job that has ended, as its TTL was about to. True while it is still there."""
        return await self.remove(entry, owner, spare=set(), objection=objection) is Action.DELETING

    async def _scaler(self, entry: Entry, wanted: Wanted, live: Object) -> Scaler | None:
        if not policy.was_scaled(live):
            return None
        if wanted.has_autoscaler:
            return "manifests"
        is_found = await self.drift.autoscalers.scale(entry.ref, self.discovery)
        return "cluster" if is_found else "nobody"

    async def _observe(self, entry: Entry) -> Object | None:
        """From the watch, unless that may only be behind our own last write."""
        seen = await self.drift.last_seen(entry.resource, entry.key)
        if seen and _is_as_applied(seen, entry) and seen["generation"] >= entry.generation:
            return seen
        live = await self.client.get(entry.resource, entry.key)
        return live and summarize(live)

    async def _write(
        self,
        entry: Entry,
        wanted: Wanted,
        owner: Owner,
        adoption: Adoption | None,
        objection: Objection,
    ) -> tuple[Object, Action, Scaler | None]:
        live = await self.client.get(entry.resource, entry.key) if entry.uid else None
        if live is None:
            try:
                live = await self._send(entry, wanted.manifest, ONLY_IF_ABSENT)
                return live, Action.CREATED, None
            except ApiError as error:
                # What is there may also make the server call our manifest invalid.
                if (live := await self.client.get(entry.resource, entry.key)) is None:
                    raise error from None
        if is_deleting(live):
            raise NotYet("Terminating", f"{entry.ref} is being deleted", retry_in=5)
        action = Action.CONFIGURED
        if not owner.has(live, entry.uid) or entry.is_inherited:
            adoption = await check_adoptable(entry.ref, live, adoption)
            live = await self.take_fields(entry, live, adoption.managers, adoption.leaving)
            action = Action.ADOPTED
        manifest, scaler = wanted.manifest, await self._scaler(entry, wanted, live)
        if scaler in ("manifests", "cluster"):
            manifest = policy.without(manifest, "replicas")
        if policy.is_kept(live):
            manifest = owner.detach(manifest)
        try:
            if scaling.may_drop_claims(entry.ref, live, manifest):
                after = await dry_run(self.applying_client, entry.resource, manifest, live)
                await scaling.check_kept_claims(self.client, entry.ref, live, after)
            return await self._update(entry, manifest, live), action, scaler
        except ApiError as error:
            may_replace = wanted.may_replace or policy.may_replace(manifest)
            if not (may_replace and refusals.is_about_immutable_field(error)):
                raise
        if cause := await if_marked(entry, manifest) or await objection(entry, live):
            raise refusals.irreplaceable(entry.ref, cause)
        await self._check_successor(entry, manifest)
        await self.client.delete_unchanged(entry.resource, live)
        raise NotYet("Replacing", f"{entry.ref} is being replaced", retry_in=1)

    async def _update(self, entry: Entry, manifest: Object, live: Object) -> Object:
        same = _as_read(live)
        try:
            return await self._send(entry, manifest, same)
        except ApiError as error:
            if not repairs.obstacles(manifest, live, error):
                raise
            refusal = error
        # A manifest that has another fault too must change nothing.
        await dry_run(self.applying_client, entry.resource, manifest, live)
        for _ in range(_REPAIRS):
            now = await self.client.get(entry.resource, entry.key)
            if not now or now["metadata"]["uid"] != same["uid"]:
                break
            with ignoring(HTTPStatus.CONFLICT):  # with its controller, which writes the status
                patch = repairs.clearing_patch(now, repairs.obstacles(manifest, now, refusal))
                cleared = await self.applying_client.json_patch(entry.resource, entry.key, patch)
                return await self._send(entry, manifest, _as_read(cleared))
        raise Transient("Conflict", f"{entry.ref} keeps changing while it is being updated")

    async def _check_successor(self, entry: Entry, manifest: Object) -> None:
        """The server validates before it finds the name taken, so a conflict means yes."""
        path = entry.resource.collection_path(entry.key.namespace)
        with ignoring(HTTPStatus.CONFLICT):
            await self.applying_client.request(
                "POST", path, params={"dryRun": "All"}, body=manifest
            )

    async def take_fields(
        self, entry: Entry, live: Object, managers: Collection[str], leaving: Collection[str]
    ) -> Object:
        if fields := hand_over(live, managers, leaving):
            version = live["metadata"]["resourceVersion"]
            patch = {"metadata": {"managedFields": fields, "resourceVersion": version}}
            return await self.applying_client.patch(entry.resource, entry.key, patch)
        return live

    async def _send(self, entry: Entry, manifest: Object, precondition: Object) -> Object:
        guarded = {**manifest, "metadata": {**manifest["metadata"], **precondition}}
        request = _apply(self.applying_client, entry.resource, guarded)
        return await self.drift.own_write(entry.resource, entry.key, request)


def _as_read(live: Object) -> Object:
    return only(live["metadata"], "uid", "resourceVersion")


def _is_as_applied(seen: Object, entry: Entry) -> bool:
    return seen["uid"] == entry.uid and has_fields(seen, entry.fields) and not seen["deleting"]
