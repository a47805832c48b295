"""Where probes, Prometheus and a person who debugs ask the operator how it is."""

import ipaddress
import logging
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange
from tenantry.manager.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Endpoints:
    why_unhealthy: Callable[[], list[str]]
    why_unready: Callable[[], list[str]]
    describe_controller: Callable[[str], Object | None]
    registry: CollectorRegistry

    async def serve(self, settings: Settings) -> web.AppRunner:
        address, port = settings.http_address, settings.http_port
        app = web.Application()
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/debug/controllers/{name:.+}", self._debug)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            if settings.serves_both_families and socket.has_dualstack_ipv6():
                # One socket, since asyncio would give each family another free port.
                both = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
                await web.SockSite(runner, both).start()
            else:
                await web.TCPSite(runner, address, port).start()
        except OSError as error:
            await runner.cleanup()
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            message = f"cannot serve HTTP on {address}:{port} ({cause}); set another http-port"
            raise NeedsChange("BadSetting", message) from error
        log.info("Serving HTTP on %s:%s", *runner.addresses[0][:2])
        return runner

    async def _healthz(self, _: web.Request) -> web.Response:
        return _verdict(self.why_unhealthy())

    async def _readyz(self, _: web.Request) -> web.Response:
        return _verdict(self.why_unready())

    async def _metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self.registry), headers={"Content-Type": content_type})

    async def _debug(self, request: web.Request) -> web.Response:
        # It names every tenant's objects, and nothing here authenticates a caller.
        if not request.remote or not _is_loopback(request.remote):
            raise web.HTTPForbidden(text="only for callers on loopback\n")
        if (state := self.describe_controller(request.match_info["name"])) is None:
            raise web.HTTPNotFound(text="no such controller is enabled\n")
        return web.json_response(state)


def _is_loopback(caller: str) -> bool:
    address = ipaddress.ip_address(caller)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _verdict(faults: list[str]) -> web.Response:
    return web.Response(status=503 if faults else 200, text="\n".join(faults or ["ok"]) + "\n")
