"""For the tests of upgrades, snapshots and sleep."""

import base64
import json
import os
import subprocess
from contextlib import contextmanager

from tenantry.kube.objects import dig
from tenantry.programs.ports import LOOPBACK, free_port, is_free
from tests.support.kubectl import Kubectl
from tests.support.waiting import eventually

MANY = 1000


def condition(host, name, condition_type, says="", namespace="default"):
    """Waits for one of those that are there only while they hold."""

    def check():
        found = dig(host.get("vc", name, namespace), "status", "conditions", default=[])
        assert any(c["type"] == condition_type and says in c["message"] for c in found), found
        return True

    eventually(check)


def cli(host, *args):
    result = host.cli("cluster", *args)
    assert result.returncode == 0, result.stderr
    return result.stdout


def client_with(tenant, name, kubeconfig):
    path = tenant.kubeconfig.with_name(f"{tenant.kubeconfig.name}-{name}")
    path.write_text(kubeconfig)
    return Kubectl(path, tenant.launcher)


def with_token(tenant, token):
    """A client of `tenant` that has only this token, whoever issued it."""
    config = json.loads(tenant("config", "view", "--raw", "-o", "json"))
    config["users"][0]["user"] = {"token": token.strip()}
    return client_with(tenant, "token", json.dumps(config))


def with_certificate_of(tenant, other):
    config, theirs = (
        json.loads(t("config", "view", "--raw", "-o", "json")) for t in (tenant, other)
    )
    config["users"][0]["user"] = theirs["users"][0]["user"]
    return client_with(tenant, "borrowed", json.dumps(config))


def fill(tenant):
    objects = (
        {
            "apiVersion": "v1",
            "kind": "Secret" if n % 2 else "ConfigMap",
            "metadata": {"name": f"item-{n}", "labels": {"filled": "yes"}},
            "data": {"number": f"{n:04}"},
        }
        for n in range(MANY)
    )
    tenant("create", "--validate=false", "-f", "-", stdin="\n".join(map(json.dumps, objects)))


def assert_is_filled(tenant):
    found = tenant.list("configmaps,secrets", "-l", "filled")
    assert {(o["metadata"]["name"], o["data"]["number"]) for o in found} == {
        (f"item-{n}", f"{n:04}") for n in range(MANY)
    }


@contextmanager
def s3_server(program, folder, policy=None):
    """Yields the variables with which to reach its bucket `snapshots`, under an IAM `policy`."""
    folder.mkdir()
    user = {
        "name": "test",
        "credentials": [{"accessKey": "id", "secretKey": "key"}],
        **({"policyNames": ["narrow"]} if policy else {"actions": ["Admin"]}),
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    ports = {}
    for part in ("master", "volume", "filer", "s3"):
        for name in (f"{part}.port", f"{part}.port.grpc"):
            ports[name] = free_port(avoid=ports.values())
    flags = [f"-{name}={port}" for name, port in ports.items()]
    flags += [
        f"-dir={folder}",
        f"-ip={LOOPBACK}",
        f"-ip.bind={LOOPBACK}",
        "-master.telemetry=false",
    ]
    flags += [
        "-s3",
        f"-s3.config={folder / 's3.json'}",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=64",
        # Of its usual eight, it takes seven for itself, and a fault run fills the last.
        "-volume.max=64",
    ]
    if policy:
        key = base64.b64encode(os.urandom(32)).decode()
        iam = {
            "sts": {
                "tokenDuration": "1h",
                "maxSessionLength": "1h",
                "issuer": "test",
                "signingKey": key,
            },
            "policy": {"defaultEffect": "Deny"},
            "policies": [{"name": "narrow", "document": policy}],
        }
        (folder / "iam.json").write_text(json.dumps(iam))
        flags += [f"-s3.iam.config={folder / 'iam.json'}"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([program, "server", *flags], stderr=log, cwd=folder) as server,
    ):
        try:
            eventually(lambda: server.poll() is not None or not is_free(ports["s3.port"]))
            assert server.poll() is None, (folder / "log").read_text()[-2000:]
            master = f"-master={LOOPBACK}:{ports['master.port']}.{ports['master.port.grpc']}"
            bucket = "s3.bucket.create -name snapshots\n"
            subprocess.run(
                [program, "shell", master],
                input=bucket,
                text=True,
                check=True,
                timeout=60,
                capture_output=True,
            )
            yield {
                "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{ports['s3.port']}",
                "AWS_ACCESS_KEY_ID": "id",
                "AWS_SECRET_ACCESS_KEY": "key",
            }
        finally:
            server.kill()
