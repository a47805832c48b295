"""What has to be true of the host before any controller starts."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Protocol

from tenantry.apply.target import ONLY_IF_ABSENT
from tenantry.kube.conditions import is_true
from tenantry.kube.durations import format_duration
from tenantry.kube.kinds import CRDS, POLICIES, POLICY_BINDINGS
from tenantry.kube.objects import Key, Object, Resource, dig, digest, is_deleting, only
from tenantry.kube.packaged import packaged_file
from tenantry.kube.problems import ApiError, NeedsChange, Transient, despite_conflicts, ignoring
from tenantry.kube.rest.client import Client
from tenantry.manager.settings import Settings

DIGEST = "tenantry.dev/digest"


class Step(Protocol):
    async def run(self, client: Client) -> None: ...


async def run_steps(client: Client, steps: Sequence[Step]) -> None:
    for step in steps:
        await step.run(client)


@dataclass(frozen=True)
class APIServerWaiter:
    timeout: float
    period: float = 1

    async def run(self, client: Client) -> None:
        cause = f"{client.connection.server} does not answer"
        try:
            async with asyncio.timeout(self.timeout):
                while True:
                    try:
                        return await client.check("/healthz")
                    except Transient as error:
                        cause = " ".join(error.message.split())
                    await asyncio.sleep(self.period)
        except TimeoutError:
            message = f"gave up on the API server after {format_duration(self.timeout)}: {cause}"
            raise NeedsChange("Unreachable", message) from None


@dataclass(frozen=True)
class Existing:
    """An object of the whole cluster. It is created empty if it is missing."""

    resource: Resource
    name: str

    async def run(self, client: Client) -> None:
        key = Key("", self.name)
        if await client.get(self.resource, key, metadata_only=True) is None:
            with ignoring(HTTPStatus.CONFLICT):
                await client.create(self.resource, self.resource.new(key))


@dataclass(frozen=True)
class Installer:
    """Not through the applier, which prunes: a CRD would take all its objects with it."""

    resource: Resource
    manifests: Sequence[Object]

    async def run(self, client: Client) -> None:
        for manifest in self.manifests:
            await despite_conflicts(partial(self._install, client, manifest))

    async def _install(self, client: Client, manifest: Object) -> None:
        live = await client.get(self.resource, Key.of(manifest), metadata_only=True)
        if dig(live, "metadata", "annotations", DIGEST) != digest(manifest):
            read = only(live["metadata"], "resourceVersion") if live else ONLY_IF_ABSENT
            metadata = {**manifest["metadata"], **read, "annotations": {DIGEST: digest(manifest)}}
            await client.apply(self.resource, {**manifest, "metadata": metadata})


def policy_steps(name: str, settings: Settings) -> list[Step]:
    """For a file in `manifests/policies`. Whoever installs the CRDs installs the policies too."""
    if not settings.install_crds:
        return []
    policy, binding = packaged_file(f"policies/{name}.yaml")
    return [Installer(POLICIES, [policy]), Installer(POLICY_BINDINGS, [binding])]


@dataclass(frozen=True)
class CRDWaiter:
    names: Collection[str]
    timeout: float = 60
    period: float = 1
    draining: Collection[str] = ()
    """These may be being deleted: it takes the operator to end their objects."""

    async def run(self, client: Client) -> None:
        missing = sorted(self.names)
        try:
            async with asyncio.timeout(self.timeout):
                while missing := [
                    name
                    for name in missing
                    if not await _established(client, name, may_be_going=name in self.draining)
                ]:
                    await asyncio.sleep(self.period)
        except TimeoutError:
            raise NeedsChange(
                "MissingCRDs",
                f"these CRDs are not established after {format_duration(self.timeout)}: "
                + ", ".join(missing),
            ) from None


async def _established(client: Client, name: str, *, may_be_going: bool) -> bool:
    try:
        crd = await client.get(CRDS, Key("", name))
    except Transient as error:
        if isinstance(error, ApiError) and error.code < HTTPStatus.INTERNAL_SERVER_ERROR:
            raise
        return False  # An API server that restarts is worth the rest of the wait.
    return (
        crd is not None and (may_be_going or not is_deleting(crd)) and is_true(crd, "Established")
    )
