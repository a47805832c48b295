"""What a request that has failed says, and whether it may be sent again."""

import os
import random
import re
from http import HTTPStatus

import aiohttp

from tenantry.kube.objects import Object, dig
from tenantry.kube.problems import ApiError
from tenantry.kube.rest.connection import NoCredentials

_LONGEST_PAUSE = 10
# The server adds this to a refusal by a CRD's schema, where it reads like a second mistake.
_RULES_NOT_CHECKED = re.compile(r", <nil>: [^,]*: some validation rules were not checked[^]]*")


def pause_before_retry(response: aiohttp.ClientResponse) -> float | None:
    """A 429 was not carried out, so any request may be repeated. After a 5xx only reads may."""
    asked = response.headers.get("Retry-After", "")
    throttled = response.status == HTTPStatus.TOO_MANY_REQUESTS
    if not throttled and not (asked and response.method == "GET"):
        return None
    return min(int(asked) if asked.isdecimal() else 1, _LONGEST_PAUSE) * random.uniform(1, 1.25)


def refusal_of(code: int, status: Object) -> ApiError:
    causes = dig(status, "details", "causes", default=[])
    fields = tuple(cause["field"] for cause in causes if cause.get("field"))
    message = _RULES_NOT_CHECKED.sub("", status.get("message") or f"HTTP {code}")
    return ApiError(code, status.get("reason", ""), message, fields)


def cause_of(error: Exception) -> str:
    """Words that stay the same from try to try, since they end up in a status."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, NoCredentials):
        return str(error)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answers with HTTP {error.status}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(getattr(error.certificate_error, "verify_message", "untrusted certificate"))
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    if isinstance(error, aiohttp.ClientConnectorError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, aiohttp.ContentTypeError | aiohttp.InvalidURL):
        return "it is not a Kubernetes API server"
    return "the connection was lost"
