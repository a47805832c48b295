"""A real OpenID Connect issuer, over TLS, and a user's way of signing in to it."""

import threading
from contextlib import contextmanager, nullcontext

import oidc_provider_mock
import requests
from werkzeug.serving import make_server
from yarl import URL

from tenantry.clusters.callback import OwnIdentity
from tenantry.programs.ports import LOOPBACK

_CALLBACK = "https://client.invalid/"


class Issuer:
    def __init__(self, url, authority, network):
        self.url, self._authority, self._network = url, authority, network

    def settings(self, **fields):
        """For a ClusterVersion's `oidc`."""
        trust = self._authority.read_text()
        return {"issuerURL": self.url, "certificateAuthority": trust, **fields}

    def token(self, user, audience, **claims):
        """By the authorization code flow."""
        with self._network(), requests.Session() as web:
            web.trust_env, web.verify = False, str(self._authority)
            web.put(f"{self.url}/users/{user}", json=claims).raise_for_status()
            asked = {"client_id": audience, "redirect_uri": _CALLBACK}
            reply = web.post(
                f"{self.url}/oauth2/authorize",
                params={**asked, "response_type": "code", "scope": "openid"},
                data={"sub": user},
                allow_redirects=False,
            )
            grant = {"code": URL(reply.headers["Location"]).query["code"], "client_secret": "any"}
            grant |= {**asked, "grant_type": "authorization_code"}
            return web.post(f"{self.url}/oauth2/token", data=grant).json()["id_token"]


@contextmanager
def issuer(folder, address=LOOPBACK, network=nullcontext):
    identity = OwnIdentity(address)
    (folder / "issuer.crt").write_bytes(identity.authority)
    with network():
        server = make_server(
            address,
            0,
            oidc_provider_mock.app(),
            threaded=True,
            ssl_context=identity.server_context(),
        )
    serving = threading.Thread(target=server.serve_forever)
    serving.start()
    try:
        yield Issuer(f"https://{address}:{server.server_port}", folder / "issuer.crt", network)
    finally:
        server.shutdown()
        serving.join()
