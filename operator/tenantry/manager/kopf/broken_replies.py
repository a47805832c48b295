"""Keeps kopf from exiting over a reply that an API server broke off.

kopf retries a request only until the headers have come. A body that ends early, a list whose next
page has expired and an error inside a watch would each end the process.
"""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any, cast

import aiohttp

from tenantry.kube.rest.bodies import lines_of

log = logging.getLogger(__name__)

_ERROR_EVENT = b'{"type":"ERROR"'
_LIST_AGAIN = json.dumps({"type": "ERROR", "object": {"code": HTTPStatus.GONE}}).encode()
_PAUSE = 1


async def outlasting_broken_replies(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        response = await send(request)
        if response.ok and "watch" in request.url.query:
            response.content = cast(aiohttp.StreamReader, _Events(response.content))
            return response
        await response.read()
    except aiohttp.ClientPayloadError as error:
        raise aiohttp.ClientConnectionError("the reply was broken off") from error
    if response.status == HTTPStatus.GONE and "continue" in request.url.query:
        # After this error kopf begins the list again, and does not ask for the same page.
        raise aiohttp.ClientPayloadError("the list has expired")
    return response


class _Events:
    """The body of a watch, in which every error has become the one after which kopf lists again."""

    def __init__(self, body: aiohttp.StreamReader) -> None:
        self._body = body

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    async def iter_chunked(self, _: int) -> AsyncIterator[bytes]:
        async for line in lines_of(self._body):
            is_error = line.startswith(_ERROR_EVENT)
            if is_error and (status := json.loads(line)["object"])["code"] != HTTPStatus.GONE:
                log.warning("A watch ended with: %s", status.get("message"))
                await asyncio.sleep(_PAUSE)
            yield (_LIST_AGAIN if is_error else line) + b"\n"
