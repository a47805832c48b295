"""The cluster that is applied to, and what can be done there to one object."""

from dataclasses import dataclass, replace
from http import HTTPStatus

from tenantry.apply.changes import Action
from tenantry.apply.drift import DriftWatch
from tenantry.apply.inventory import Entry
from tenantry.apply.ownership import Adoption, Owner, hand_over, summarize
from tenantry.kube.client import Client
from tenantry.kube.discovery import Discovery
from tenantry.kube.objects import SECRETS, Object, digest, is_deleting
from tenantry.kube.problems import ApiError, NeedsChange, NotYet, Problem, Transient

# Apply ignores a version when it creates, and no existing object has this one. That makes
# "create, but leave alone what is there" one atomic request.
_ONLY_IF_ABSENT = {"resourceVersion": "1"}
_MALFORMED = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    client: Client
    discovery: Discovery
    drift: DriftWatch

    async def is_intact(self, entry: Entry) -> bool:
        """Whether the object is as our last apply left it."""
        expected = (entry.uid, entry.fields, False)

        def matches(seen: Object | None) -> bool:
            return seen is not None and (seen["uid"], seen["fields"], seen["deleting"]) == expected

        # Asked even of a new object, so that the watch is running before it is created.
        if matches(await self.drift.last_seen(entry.resource, entry.key)):
            return True
        if not entry.uid:
            return False
        live = await self.client.get(entry.resource, entry.key, metadata_only=True)
        return matches(live and summarize(live))

    async def put(
        self, entry: Entry, manifest: Object, owner: Owner, adoption: Adoption | None
    ) -> tuple[Entry, Action]:
        if await self.is_intact(entry) and entry.digest == digest(manifest):
            return entry, Action.UNCHANGED
        try:
            live, action = await self._write(entry, manifest, owner, adoption)
        except ApiError as error:
            raise _explain(entry, error) from None
        seen = summarize(live)
        return replace(
            entry, uid=seen["uid"], fields=seen["fields"], digest=digest(manifest)
        ), action

    async def remove(self, entry: Entry, owner: Owner, *, spare: set[str]) -> Action:
        """DELETED means that nothing of the owner's is left under that name."""
        served = self.discovery.versions(entry.resource.group, entry.resource.kind)
        resource = served[0] if served and entry.resource not in served else entry.resource
        live = await self.client.get(resource, entry.key, metadata_only=True)
        if not live or not _belongs(live, entry, owner) or live["metadata"]["uid"] in spare:
            return Action.DELETED
        await self.drift.last_seen(resource, entry.key)
        if not is_deleting(live):
            await self.client.delete(resource, entry.key, uid=live["metadata"]["uid"])
        lingers = await self.client.get(resource, entry.key, metadata_only=True)
        return Action.DELETING if lingers else Action.DELETED

    async def _write(
        self, entry: Entry, manifest: Object, owner: Owner, adoption: Adoption | None
    ) -> tuple[Object, Action]:
        live = await self.client.get(entry.resource, entry.key) if entry.uid else None
        if live is None:
            try:
                return await self._send(entry, manifest, _ONLY_IF_ABSENT), Action.CREATED
            except ApiError as error:
                # What is there may also make the server call our manifest invalid.
                if (live := await self.client.get(entry.resource, entry.key)) is None:
                    raise error from None
        if is_deleting(live):
            raise NotYet("Terminating", f"{entry.ref} is being deleted", retry_in=5)
        action = Action.CONFIGURED
        if not _belongs(live, entry, owner):
            await self._adopt(entry, live, adoption)
            action = Action.ADOPTED
        return await self._send(entry, manifest, {"uid": live["metadata"]["uid"]}), action

    async def _adopt(self, entry: Entry, live: Object, adoption: Adoption | None) -> None:
        if not adoption or not adoption.test(live):
            # Not watched, since it lacks our label, so only a retry sees it go.
            raise Transient("NameTaken", f"{entry.ref} already exists and is not ours")
        if fields := hand_over(live, adoption.managers):
            version = live["metadata"]["resourceVersion"]
            patch = {"metadata": {"managedFields": fields, "resourceVersion": version}}
            await self.client.patch(entry.resource, entry.key, patch)

    async def _send(self, entry: Entry, manifest: Object, precondition: Object) -> Object:
        guarded = {**manifest, "metadata": {**manifest["metadata"], **precondition}}
        return await self.client.apply(entry.resource, guarded)


def _belongs(live: Object, entry: Entry, owner: Owner) -> bool:
    """The UID knows an object that lost our label; the label one whose UID we never recorded."""
    seen = summarize(live)
    return bool(seen["uid"] == entry.uid or seen["ownerUid"] == owner.uid)


def _explain(entry: Entry, error: ApiError) -> Problem:
    # A manifest that does not fit the schema comes back as a 500.
    malformed = error.code in _MALFORMED or "failed to create typed patch" in error.message
    cause = error.message
    if entry.resource == SECRETS and not _is_about_access(error):
        # The server's words, or a webhook's, may quote a value.
        cause = f"the server refused it ({', '.join(error.fields) or f'HTTP {error.code}'})"
    if malformed:
        return NeedsChange("Invalid", f"{entry.ref}: {cause}")
    return Transient(error.reason, f"{entry.ref}: {cause}")


def _is_about_access(error: ApiError) -> bool:
    denials = ("cannot patch resource", "cannot create resource", "exceeded quota", "terminated")
    forbidden = error.code == HTTPStatus.FORBIDDEN and any(d in error.message for d in denials)
    return forbidden or error.code == HTTPStatus.NOT_FOUND
