"""Fills each etcd member's volume from a snapshot, by a Job that runs before the StatefulSet.

Its init container fetches the database from the operator, which reads the store and decrypts. So
neither the store's credentials nor the key get into the root namespace.
"""

import asyncio
import re
import secrets
from dataclasses import dataclass

from aiohttp import web
from yarl import URL

from tenantry.api.wellknown import RESTORING
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.pods import first_stuck
from tenantry.clusters.callback import OwnIdentity, own_address_towards
from tenantry.controller.requeue import requeue_after
from tenantry.controlplane.components import COMPONENTS, ETCD, control_plane_templates
from tenantry.controlplane.datastore.growth import GROWN
from tenantry.controlplane.datastore.membership import NOBODY
from tenantry.kube import kinds
from tenantry.kube.objects import Key, Object, dig, digest, is_deleting
from tenantry.kube.problems import NeedsChange, NotYet
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.tenants.provisioners.native.address import bind_address
from tenantry.tenants.provisioners.native.manifests import growth_stage, placed
from tenantry.tenants.provisioners.native.short_form import ShortForm
from tenantry.tenants.provisioners.operations import CANNOT_RESTORE, Database, DesiredPlane
from tenantry.tenants.provisioners.protocol import ControlPlane

_JOBS, _CLAIMS, _TRIAL = "restore", "restored claims", "restore check"
_TRIAL_RECHECK_SECONDS = 15


@dataclass(frozen=True)
class _Offer:
    token: str
    database: Database


def tool_warnings(plane: ControlPlane, owned: OwnedObjects) -> dict[str, str]:
    image, tool = ShortForm(plane.version).restore_tool()
    if owned.inventory.notes.restore_tool != (image, False):
        return {}
    message = f"the image {image} lacks {tool}, which restores snapshots; change images.etcd"
    return {CANNOT_RESTORE: message}


def has_tool(pod: Object | None) -> bool | None:
    """None while the pod has told nothing of its image. It may have been evicted, for instance."""
    for container in dig(pod, "status", "containerStatuses", default=[]):
        for state in container.get("state", {}).values():
            if state.get("exitCode") == 0:
                return True
            if re.search("executable file.* not found", state.get("message", "")):
                return False
    return None


class Restorer:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._offers: dict[str, _Offer] = {}
        self._serving: tuple[URL, bytes] | None = None
        self._starting = asyncio.Lock()
        self._has_tool: dict[str, bool] = {}

    async def restore(
        self, build: DesiredPlane, database: Database, revision_bump: int = 0
    ) -> None:
        plane, owned = build.plane, build.owned
        if not (image := self._context.settings.helper_image):
            message = "restoring needs the operator's image in the setting helper-image"
            raise NeedsChange("BadSetting", message)
        if growth_stage(plane, owned):  # The snapshot makes three members of them.
            owned.inventory.notes.etcd_growth = GROWN
            owned.inventory.notes.admitted_etcd_member = NOBODY
            await owned.save()
        url, authority = await self._serve(build)
        offer = self._offers.get(plane.root)
        if offer is None or offer.database is not database:
            offer = self._offers[plane.root] = _Offer(secrets.token_urlsafe(), database)
        revision = digest(offer.token)
        if owned.inventory.revisions.get(_JOBS) != revision:
            await self._clear(build)  # Those Jobs ask another leader, or for another snapshot.
        form = ShortForm(plane.version)
        values = {
            "plane": plane,
            "helper_image": image,
            "source": {"URL": str(url / offer.token), "CA": authority.decode()},
            "operator_namespace": self._context.client.connection.namespace,
            **form.restore_values(plane, build.layout, revision_bump),
        }
        manifests = placed(control_plane_templates().render("restore.yaml.j2", values), plane.root)
        claims = [m for m in manifests if m["kind"] == kinds.CLAIMS.kind]
        await self._ensure_claims(build, claims)
        await owned.apply(_JOBS, [m for m in manifests if m not in claims], revision=revision)
        for ref, (state, is_final) in (await owned.unhealthy(_JOBS)).items():
            cause = first_stuck(await self._pods(plane.root)) or state
            if is_final:
                del self._offers[plane.root]
            raise NotYet(RESTORING, f"{ref} restores the snapshot, and {cause}", retry_in=5)
        del self._offers[plane.root]
        await owned.prune(_JOBS)

    async def try_tool(self, build: DesiredPlane) -> None:
        """Runs etcd's tool once for each image, so that its lack shows before it is needed."""
        plane, owned, notes = build.plane, build.owned, build.owned.inventory.notes
        form = ShortForm(plane.version)
        image, tool = form.restore_tool()
        # The usual image has it, and every image has etcdctl.
        if COMPONENTS[ETCD].field not in plane.version.images or tool == "etcdctl":
            pass
        elif notes.restore_tool and notes.restore_tool[0] == image:
            self._has_tool.setdefault(*notes.restore_tool)
        elif image in self._has_tool:
            notes.restore_tool = image, self._has_tool[image]
            await owned.save()
            requeue_after(None if self._has_tool[image] else 0)
        elif plane.has_run:
            values = {"plane": plane, **form.restore_values(plane, build.layout)}
            [pod] = control_plane_templates().render("restore-check.yaml.j2", values)
            key = Key(plane.root, f"{tool}-check-{digest(pod)[:8]}")
            await owned.apply(_TRIAL, [kinds.PODS.new(key, spec=pod["spec"])])
            live = await self._context.client.get(kinds.PODS, key)
            if (found := has_tool(live)) is not None:
                self._has_tool[image] = found
                requeue_after(0)
            else:
                requeue_after(_TRIAL_RECHECK_SECONDS)
            return
        await owned.prune(_TRIAL)

    async def _ensure_claims(self, build: DesiredPlane, claims: list[Object]) -> None:
        """One that exists is used as it is: it may have been enlarged."""
        for claim in claims:
            live = await self._context.client.get(kinds.CLAIMS, Key.of(claim), metadata_only=True)
            if live is None:
                await build.owned.apply(_CLAIMS, [claim], prune=False)
            elif is_deleting(live):
                await self._clear(build)
                raise NotYet(RESTORING, f"waiting for the claim {Key.of(claim)} to go", retry_in=1)

    async def _clear(self, build: DesiredPlane) -> None:
        await build.owned.prune(_JOBS)
        for pod in await self._pods(build.plane.root):
            raise NotYet(RESTORING, f"waiting for pod {Key.of(pod)} to go", retry_in=1)

    async def _pods(self, root: str) -> list[Object]:
        selection = Selection(kinds.PODS, root, labels="component-name=restore")
        return await self._context.client.list(selection)

    async def _serve(self, build: DesiredPlane) -> tuple[URL, bytes]:
        async with self._starting:
            if self._serving is None:
                identity = OwnIdentity(own_address_towards(str(URL(build.layout.inner_url).host)))
                runner = web.ServerRunner(
                    web.Server(self._send, access_log=None), shutdown_timeout=1
                )
                await runner.setup()
                self._context.cleanup.push_async_callback(runner.cleanup)
                bind = bind_address(self._context.settings.http_address, identity.address)
                await web.TCPSite(runner, bind, 0, ssl_context=identity.server_context()).start()
                url = URL.build(scheme="https", host=identity.address, port=runner.addresses[0][1])
                self._serving = url, identity.authority
            return self._serving

    async def _send(self, request: web.BaseRequest) -> web.StreamResponse:
        for offer in list(self._offers.values()):
            if secrets.compare_digest(offer.token.encode(), request.url.name.encode()):
                response = web.StreamResponse()
                await response.prepare(request)
                async for chunk in offer.database():
                    await response.write(chunk)
                return response
        return web.Response(status=404)
