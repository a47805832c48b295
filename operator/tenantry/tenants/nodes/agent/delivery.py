"""Makes the kubelet trust the tenant's CAs and hold certificates of the one that signs.

A pass may be killed at any line. Each file is tried against the API server before the kubelet gets
it, and the Node says that it is done only once a kubelet runs with them all.
"""

import logging
import random
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from tenantry.kube.objects import dig
from tenantry.kube.problems import NeedsChange
from tenantry.pki.bundles import read_bundle
from tenantry.pki.certificates import KeyPair, is_signed_by
from tenantry.tenants.nodes.agent import kubelet
from tenantry.tenants.nodes.agent.files import KubeletFiles, Purpose
from tenantry.tenants.nodes.agent.requests import request_pair
from tenantry.tenants.nodes.tunnel.api import Api, ApiFailure, Object, Watch

log = logging.getLogger(__name__)

TRUST_ANNOTATION = "tenantry.dev/trust"
CONFIG_MAP = "tenantry-agent"

_PURPOSES: tuple[Purpose, ...] = ("client", "server")
# Nothing tells us when the kubelet's files change.
_RESYNC_SECONDS = 60
_LONGEST_BACKOFF = 120


@dataclass(frozen=True)
class Wanted:
    trust: str
    signer: str
    digest: str
    restored: str = ""

    @classmethod
    def of(cls, config_map: Object) -> "Wanted":
        data = config_map.get("data", {})
        return cls(*(data.get(key, "") for key in ("trust", "signer", "digest", "restored")))


def update_files(files: KubeletFiles, node: Object, wanted: Wanted) -> None:
    (authorities, is_whole), (signers, _) = read_bundle(wanted.trust), read_bundle(wanted.signer)
    if not (is_whole and wanted.digest and len(signers) == 1 and signers[0] in authorities):
        message = f"the ConfigMap {CONFIG_MAP} needs a digest, and one signer that is in its trust"
        raise ValueError(message)
    # Every request goes by the new bundle, so one that does not verify the server gets nowhere.
    path = _path_of(node["metadata"]["name"])
    for purpose in _PURPOSES:
        # A kubelet that has no serving certificate yet has none to lose.
        if not files.pair(purpose).exists():
            continue
        held = KeyPair(files.pair(purpose).read_bytes(), b"").certificate
        if is_signed_by(held, signers[0]):
            continue
        api = files.api(trust=wanted.trust)
        content = request_pair(api, purpose, node, subject=held.subject, signer=signers[0])
        with files.candidate(purpose, content) as candidate:
            if purpose == "client":
                files.api(trust=wanted.trust, client=candidate).request("GET", path)
            kubelet.note_restart(files)
            files.install(purpose, candidate)
        log.info("installed a new %s certificate", purpose)
    if any(set(read_bundle(text)[0]) != set(authorities) for text in files.trusted()):
        files.api(trust=wanted.trust).request("GET", path)
        kubelet.note_restart(files)
        files.trust(wanted.trust)
        log.info("installed a bundle of %d CAs", len(authorities))


def deliver(files: KubeletFiles, name: str, wanted: Wanted) -> None:
    node = files.api().request("GET", _path_of(name))
    update_files(files, node, wanted)
    kubelet.note_restore(files, wanted.restored)
    kubelet.finish_restart(files, node, wanted.signer)
    if _annotation_of(node) != wanted.digest:
        patch = {"metadata": {"annotations": {TRUST_ANNOTATION: wanted.digest}}}
        files.api().request("PATCH", _path_of(name), patch)
        log.info("the node has the trust %s", wanted.digest)


class Delivery:
    def __init__(self, files: KubeletFiles, name: str) -> None:
        self._files, self._name = files, name
        self._wanted: Wanted | None = None
        self._changed = threading.Event()

    def watch_config_map(self) -> NoReturn:
        path, fields = "/api/v1/namespaces/kube-system/configmaps", f"metadata.name={CONFIG_MAP}"
        Watch(self._connect, path, Wanted.of, self._want, fields).run()

    def watch_node(self) -> NoReturn:
        """A restore can bring back an older annotation."""
        path, fields = "/api/v1/nodes", f"metadata.name={self._name}"
        Watch(self._connect, path, _annotation_of, lambda _: self._changed.set(), fields).run()

    def run(self) -> NoReturn:
        pause, failures, said = float(_RESYNC_SECONDS), 0, ""
        while True:
            if self._changed.wait(pause * random.uniform(0.8, 1)):
                failures = 0
            self._changed.clear()
            try:
                if wanted := self._wanted:
                    deliver(self._files, self._name, wanted)
                pause, failures, said = _RESYNC_SECONDS, 0, ""
            except (kubelet.Restarting, ApiFailure, NeedsChange, OSError, ValueError) as problem:
                # Waiting for the kubelet is cheap, but other retries may ask for a certificate.
                is_restart = isinstance(problem, kubelet.Restarting)
                pause = min(
                    (0.25 if is_restart else 1) * 1.5 ** min(failures, 20), _LONGEST_BACKOFF
                )
                failures += 1
                if said != str(problem):
                    said = str(problem)
                    level = logging.INFO if is_restart else logging.WARNING
                    log.log(level, "the CA is not delivered yet: %s", said)

    def _connect(self) -> Api:
        try:
            return self._files.api()
        except NeedsChange as problem:  # An exit would end the tunnels, which still work.
            raise ApiFailure(problem.message) from None

    def _want(self, found: Mapping[str, Wanted]) -> None:
        self._wanted = found.get(CONFIG_MAP)
        self._changed.set()


def _path_of(name: str) -> str:
    return f"/api/v1/nodes/{name}"


def _annotation_of(node: Object) -> str:
    return str(dig(node, "metadata", "annotations", TRUST_ANNOTATION, default=""))
