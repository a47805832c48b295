"""What may not happen at any moment. Waiting does not mend it, so it fails the run at once."""

import base64
import json
import re
from collections import Counter, defaultdict

from tenantry.api.lease import Table
from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tests.faults.manifests import PASSWORD

_MADE_ONCE = {
    *("root-ca", "etcd-signer", "front-proxy-signer", "kubelet-client-signer"),
    *("serviceaccount-rsa", "encryption-config", "kubevirt-ca"),
}
# The heading of a PEM key, plain and in base64, and the start of a JSON web token.
_LOOKS_SECRET = re.compile(r"PRIVATE KEY|UFJJVkFURSBLRV|BSSVZBVEUgS0VZ|QUklWQVRFIEtFW|eyJhbGciOi")
_CRASH = re.compile(r"A pass crashed|Task exception was never retrieved|Handler .* failed with")


class Harm(Exception):
    """Not an AssertionError, which `eventually` takes for "not yet"."""


def check_strangers(run):
    for before in run.strangers:
        if run.host.call(run.host.client.get(kinds.CONFIG_MAPS, Key.of(before))) != before:
            raise Harm(f"a stranger's ConfigMap {Key.of(before)} was touched")


def check_authorities(run):
    """Returns how many keys were followed."""
    seen = defaultdict(set)
    for secret in _secrets(run):
        if Key.of(secret).name in _MADE_ONCE:
            # A root namespace's name is never used again, but KubeVirt's is.
            is_reused = Key.of(secret).name == "kubevirt-ca"
            owner = is_reused and secret["metadata"]["labels"]["tenantry.dev/owner-uid"]
            seen[Key.of(secret), owner].add(json.dumps(secret["data"], sort_keys=True))
    if changed := [key for (key, _), values in seen.items() if len(values) > 1]:
        raise Harm(f"these keys changed: {changed}")
    return len(seen)


def check_shares(leases):
    """Returns how often a share went to another replica."""
    holders, moves = {}, 0
    for lease in list(leases):
        held = [(n, entry) for entry in Table.of(lease).entries.values() for n in entry.shares]
        if len(held) != len(dict(held)):
            raise Harm(f"a share has two holders: {lease['metadata']['annotations']}")
        for share, entry in held:
            moves += holders.setdefault(share, entry.identity) != entry.identity
            holders[share] = entry.identity
    return moves


class Leaks:
    """Looks at each line of a log, each event and each status once."""

    def __init__(self):
        self._needles = {PASSWORD, base64.b64encode(PASSWORD.encode()).decode()}
        self._read = Counter()

    def check(self, run):
        """Returns how many secret strings were looked for."""
        texts = {path: self._news_in(path) for path in run.replicas.logs()}
        for path, text in texts.items():
            if crash := _CRASH.search(text):
                raise Harm(f"{path} tells of a bug: {text[crash.start() :][:3000]}")
        seen = run.history[self._read["history"] :]
        self._read["history"] += len(seen)
        said = (o if o["kind"] == "Event" else o.get("status") for o in seen)
        texts["an event or a status"] = "\n".join({json.dumps(o, default=str) for o in said})
        self._needles |= {key for o in seen if o["kind"] == "Secret" for key in _keys_in(o)}
        self._needles |= run.replicas.tokens
        for name, text in texts.items():
            if _LOOKS_SECRET.search(text) or any(needle in text for needle in self._needles):
                raise Harm(f"a key or a token is in {name}")
        return len(self._needles)

    def _news_in(self, path):
        with path.open("rb") as file:
            file.seek(self._read[path])
            lines = file.read().rpartition(b"\n")[0]
        self._read[path] += len(lines)
        return lines.decode(errors="replace")


def _secrets(run):
    return [obj for obj in list(run.history) if obj["kind"] == "Secret"]


def _keys_in(secret):
    for name, value in dig(secret, "data", default={}).items():
        if name.endswith(".key"):
            yield base64.b64decode(value).decode().splitlines()[2]
        elif Key.of(secret).name == "encryption-config":
            yield value
            yield from re.findall(r"[\w+/]{43}=", base64.b64decode(value).decode())
