"""The snapshot store: a real S3 server in the node's network, behind a relay."""

import hashlib
import json
from contextlib import contextmanager

from obstore.store import S3Store
from yarl import URL

from tenantry.dev.node.layout import ADDRESS
from tenantry.programs.packages import Package
from tests.faults.node.diversion import STORE
from tests.faults.node.relay import Relay
from tests.faults.safety import Harm
from tests.support.care import s3_server

SEAWEEDFS = Package("seaweedfs", "4.18")


@contextmanager
def serving(folder, diversion):
    with s3_server(SEAWEEDFS.bin / "weed", folder) as variables:
        url = URL(variables["AWS_ENDPOINT_URL"])
        yield Store(variables, diversion.add(Relay(STORE, (url.host, url.port))))


class Store:
    def __init__(self, variables, relay):
        theirs = variables | {"AWS_ENDPOINT_URL": f"http://{ADDRESS}:{relay.port}"}
        env = json.dumps([{"name": name, "value": value} for name, value in theirs.items()])
        self.chart_flags = ("--set=snapshotUrl=s3://snapshots", f"--set-json=extraEnv={env}")
        config = {name.lower(): value for name, value in variables.items()}
        self.bucket = S3Store("snapshots", config=config, client_options={"allow_http": True})

    def check_whole(self, snapshot):
        """A snapshot that has been called Ready."""
        path = self._path(snapshot)
        try:
            content = self.bucket.get(path).bytes()
        except FileNotFoundError:
            raise Harm(f"the store has lost {path}") from None
        if hashlib.sha256(content).hexdigest() != snapshot["status"]["sha256"]:
            raise Harm(f"the store's {path} is not what was reported as stored")

    def assert_holds_only(self, snapshots):
        paths = [meta["path"] for meta in self.bucket.list().collect()]
        assert {path for path in paths if path.endswith(".snapshot")} == {
            *map(self._path, snapshots)
        }
        records = [path for path in paths if path.startswith("_records/")]
        assert len(records) == len(snapshots), records

    @staticmethod
    def _path(snapshot):
        return f"{snapshot['metadata']['namespace']}/{snapshot['status']['file']}"
