"""HTTP for chart repositories and registries, bounded in time and size. It blocks.

Import this only when it is needed: an operator without such sources saves the memory.
"""

import io
import ipaddress
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from tenantry.kube.problems import Transient
from tenantry.render import limits
from tenantry.render.transport.credentials import ca_certificate, system_ca_file
from tenantry.render.transport.deadline import Deadline
from tenantry.render.transport.spec import Credentials, invalid
from tenantry.render.transport.streams import ByteLimit, MeteredReader

_SILENCE = 30
_MAX_REDIRECTS = 10
_MAX_ANSWER = 4 * limits.MIB


class NoTLS(Transient):
    """The server does not speak TLS there, as opposed to having a bad certificate."""


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def shown(url: str) -> str:
    """Without the parts that can hold a credential."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"[:300]


class _Adapter(HTTPAdapter):
    def __init__(self, credentials: Credentials) -> None:
        super().__init__()
        self._ca = ca_certificate(credentials)
        self._context: ssl.SSLContext | None = None

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*args, **kwargs)
        if host["scheme"] != "https":
            return host, {}
        if not self._context:
            self._context = ssl.create_default_context(cafile=system_ca_file())
            # From 3.13 on, Python would refuse private CAs that Helm accepts.
            self._context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if self._ca:
                self._context.load_verify_locations(cadata=self._ca)
        return host, {"ssl_context": self._context, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """The context already holds every authority."""


class HttpSession(requests.Session):
    def __init__(self, credentials: Credentials, deadline: Deadline, *, plain: bool) -> None:
        """`plain` allows HTTP without TLS, for redirects and token services too."""
        super().__init__()
        self._deadline = deadline
        self._plain = plain
        self.max_redirects = _MAX_REDIRECTS
        self.headers["Accept-Encoding"] = "identity"
        # Without one, requests would look in ~/.netrc.
        self.auth = lambda request: request
        self.hooks["response"].append(_skip_redirect_body)
        for scheme in ("http://", "https://"):
            self.mount(scheme, _Adapter(credentials))

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        if self.should_strip_auth(response.request.url, prepared_request.url):
            prepared_request.headers.pop("Authorization", None)

    def send(self, request: Any, **kwargs: Any) -> requests.Response:
        self._deadline.check()
        if not self._plain and not request.url.startswith("https://"):
            raise invalid(f"{shown(request.url)} is plain HTTP, which needs insecure: true")
        response = super().send(request, **kwargs | {"stream": True, "timeout": _SILENCE})
        if not kwargs.get("stream"):
            response._content = self.read(response)
        return response

    def request(self, method: Any, url: Any, *args: Any, **kwargs: Any) -> requests.Response:
        try:
            with _network(url):
                return super().request(method, url, *args, **kwargs)
        except ValueError:
            raise invalid("the source's address, or one that it leads to, is not a URL") from None

    def body(self, response: requests.Response, budget: ByteLimit) -> MeteredReader:
        if (length := response.headers.get("Content-Length", "")).isdecimal():
            budget.expect(int(length))
        # Some servers label a .tgz as gzip-encoded. Its digest is that of the bytes as they are.
        decode = "gzip" in response.request.headers.get("Accept-Encoding", "")

        def read(size: int) -> bytes:
            with _network(response.url):
                return response.raw.read1(size, decode_content=decode) or b""

        return MeteredReader(read, budget)

    def read(self, response: requests.Response) -> bytes:
        budget = ByteLimit(f"the answer of {shown(response.url)}", _MAX_ANSWER, self._deadline)
        return io.BufferedReader(self.body(response, budget)).read()


def expect_success(response: requests.Response, what: str) -> None:
    status = response.status_code
    if status == 200:
        return
    response.close()
    if status in (401, 403):
        raise Transient("SourceDenied", f"{what} needs other credentials (HTTP {status})")
    if status == 404:
        raise Transient("SourceNotFound", f"{what} does not exist")
    raise Transient("SourceUnavailable", f"cannot read {what}: HTTP {status}")


def _skip_redirect_body(response: requests.Response, **_: Any) -> None:
    # requests would read all of it into memory.
    if response.is_redirect:
        response.close()
        response._content = b""


@contextmanager
def _network(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, urllib3.exceptions.HTTPError) as error:
        # The libraries' own messages quote URLs, and a redirect's is often signed.
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        text = getattr(cause, "strerror", None) or type(cause).__name__
        no_tls = isinstance(cause, ssl.SSLError | ConnectionError) and not isinstance(
            cause, ssl.SSLCertVerificationError
        )
        problem = NoTLS if no_tls else Transient
        raise problem("SourceUnavailable", f"cannot read {shown(url)}: {text}") from None
