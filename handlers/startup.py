"""kopf runs the process: it starts and stops the manager, and logs in with our credentials."""

import asyncio
import itertools
import logging
import sys
from typing import Any

import kopf

from tenantry.kube.kinds import CRDS
from tenantry.kube.problems import Problem
from tenantry.kubevirt.api.names import MANAGED_BY, OPERATOR
from tenantry.manager.app import App
from tenantry.manager.kopf.broken_replies import outlasting_broken_replies
from tenantry.manager.kopf.missed_deletions import forgetting_the_unlisted
from tenantry.manager.kopf.whole_discovery import insisting_on
from tenantry.manager.logs import configure_logging

_WATCH_SECONDS = 60
_RETRY_SECONDS = 2
_STOP_SECONDS = 300


def register(app: App) -> None:
    # Under `kopf run`, its own logging flags hold unless ours are set.
    if {"log_format", "log_level"} & app.settings.model_fields_set:
        configure_logging(app.settings)
    # It would report every event as a handler's success.
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    logins = itertools.count()

    @kopf.on.startup(id="start", errors=kopf.ErrorsMode.PERMANENT)
    async def start(settings: kopf.OperatorSettings, **_: Any) -> None:
        _configure_kopf(settings)
        # After this long kopf kills a process that is stopping.
        settings.process.ultimate_exiting_timeout = app.settings.drain_timeout + _STOP_SECONDS
        try:
            await app.run()
        except Problem as problem:
            # kopf logs the line, and then raises an error of its own that says nothing more.
            sys.excepthook = lambda *_: None
            raise kopf.PermanentError(problem.message) from None

    @kopf.on.login(id="login")
    async def login(**_: Any) -> kopf.AiohttpSession:
        if next(logins):
            await asyncio.sleep(_RETRY_SECONDS)  # kopf asks again after every 401, at once.
        client = app.context.client
        session = client.connection.open_session(
            outlasting_broken_replies,
            insisting_on(app.required_kinds, client),
            forgetting_the_unlisted(app.required_kinds, app.context.informers),
        )
        return kopf.AiohttpSession(server=client.connection.server, aiohttp_session=session)

    @kopf.on.cleanup(id="stop")
    async def stop(**_: Any) -> None:
        await app.stop()


def _configure_kopf(settings: kopf.OperatorSettings) -> None:
    settings.peering.standalone = True
    settings.posting.enabled = False
    settings.watching.connect_timeout = 10
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.client_timeout = _WATCH_SECONDS * 1.25
    settings.watching.chunk_size = 500
    settings.networking.request_timeout = 30
    # An API server that is away for a while is no reason to exit.
    settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
    # kopf reads each CRD whole, and discovery again at each change. KubeVirt's are 4 MB.
    settings.watching.label_selectors[CRDS.api_version, CRDS.plural] = f"{MANAGED_BY}!={OPERATOR}"
