"""Streams the database out of a running etcd, through its JSON gateway."""

import base64
import hashlib
import json
from collections.abc import AsyncIterator
from dataclasses import replace

from tenantry.kube.client import Client
from tenantry.kube.connection import from_inline
from tenantry.kube.problems import Transient
from tenantry.pki.certificates import KeyPair
from tenantry.pki.kubeconfig import build_kubeconfig
from tenantry.tenants.credentials import TRUST_BUNDLE
from tenantry.tenants.provisioners.protocol import Secrets

_HASH_SIZE = 32


async def database_of(url: str, secrets: Secrets) -> AsyncIterator[bytes]:
    pair = KeyPair.from_data(secrets["apiserver-etcd-client"])
    trust = secrets[TRUST_BUNDLE]["etcd.crt"]
    config = build_kubeconfig(name="etcd", user="etcd", server=url, trust=trust, client=pair)
    # Its certificate names no pod's address, but always this one.
    connection = replace(from_inline(config, source="etcd's client"), server_name="127.0.0.1")
    checksum, tail = hashlib.sha256(), b""
    async with Client(connection) as etcd:
        async for line in etcd.lines("POST", "/v3/maintenance/snapshot", body={}):
            blob = base64.b64decode(json.loads(line).get("result", {}).get("blob", ""))
            unhashed = tail + blob
            checksum.update(unhashed[:-_HASH_SIZE])
            tail = unhashed[-_HASH_SIZE:]
            yield blob
    # etcd ends with the hash of all that came before.
    if tail != checksum.digest():
        raise Transient("SnapshotFailed", "etcd broke off before the end of its database")
