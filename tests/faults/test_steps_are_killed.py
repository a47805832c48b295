"""`kill -9` just after every write, in the install, upgrade, rollback and deletion of steps."""

import asyncio

from tenantry.kube.objects import digest
from tests.support.kubectl import ready
from tests.support.platform import chart_files, history
from tests.support.proxy import FaultyProxy
from tests.support.stacks import HOME, Stack, config_map_template, data_of
from tests.support.waiting import eventually

CHART = """
---
apiVersion: v1
kind: ConfigMap
metadata: {name: hook, annotations: {helm.sh/hook: "post-install,pre-upgrade,pre-delete"}}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {ports: [{port: {{ .Values.port }}}]}"""
ENTRY = {
    "hooks": {
        "reconcile": [
            {"name": "db", "directory": "chart", "engine": {"type": "helm"}},
            {"directory": "web", "after": ["db"]},
        ]
    },
    "rollback": {},
    "secretOutputs": {"word": "{{ children.ConfigMap.a.data.drawn }}"},
}
WEB = config_map_template("-web", word="{{ children.ConfigMap.a.data.drawn }}")


def live_through_kills(host, proxy, namespace):
    files = chart_files("chart/", extra=CHART) | {"web/a.yaml": WEB}
    stack = Stack(host, "Killed", files, crd=ENTRY, trustInstances=True)
    env = {"KUBECONFIG": proxy.write_kubeconfig(host.folder.path / "proxy.kubeconfig")}
    operator, kills, seen = host.start_operator(env=env), [], set()
    stack.install()

    def kill(request):
        """What is cut short is done again, so the same write is let through the second time."""
        is_about_it = namespace in request.path or f"{HOME}/secrets" in request.path
        if request.method != "GET" and is_about_it and "/events" not in request.path:
            records = [secret["data"] for secret in host.list("secrets", "-n", HOME)]
            if (write := digest([request.method, request.path, records])) not in seen:
                seen.add(write)
                kills.append(request.path)
                operator.process.kill()

    def until(reason):
        seen.clear()

        def check():
            nonlocal operator
            if operator.process.poll() is not None:
                operator = host.launch_operator(env=env)
            obj = host.get(stack.kind, "a", namespace)
            if obj is None or reason is None:
                return obj is reason
            assert ready(obj).get("observedGeneration") == obj["metadata"]["generation"], kills[-9:]
            assert ready(obj)["reason"] == reason, kills[-9:]
            return True

        eventually(check, timeout=200)

    def check_agreed():
        drawn = data_of(host, "a", namespace)
        assert data_of(host, "a-web", namespace) == {"word": drawn["drawn"]}
        assert host.secret("a-killed-outputs", namespace) == {"word": drawn["drawn"].encode()}
        return drawn

    proxy.on_reply = kill
    stack.put("a", namespace, port=80)
    until("Healthy")
    assert (check_agreed()["revision"], history(host, "a", namespace)) == ("1", [(1, "deployed")])

    stack.put("a", namespace, port=81)
    until("Healthy")
    healthy = check_agreed()
    assert history(host, "a", namespace) == [(1, "superseded"), (2, "deployed")]

    stack.put("a", namespace, port=-1)
    until("RolledBack")
    assert check_agreed() == healthy
    assert history(host, "a", namespace)[1:] == [(2, "superseded"), (3, "failed"), (4, "deployed")]

    uid = host.get(stack.kind, "a", namespace)["metadata"]["uid"]
    host.api.delete(stack.kind, "a", namespace)
    until(None)
    left = {obj["metadata"]["name"] for obj in host.list("cm,secrets,services", "-n", namespace)}
    assert left == {"hook", "kube-root-ca.crt"}
    records = [secret["metadata"]["name"] for secret in host.list("secrets", "-n", HOME)]
    assert [name for name in records if uid in name] == [f"left-{uid}"]
    assert len(kills) > 50


async def test_steps_end_as_they_would_have_whenever_they_were_cut_short(bare):
    bare("create", "namespace", "cut-steps")
    async with bare.folder.client() as client, FaultyProxy(client.connection) as proxy:
        await asyncio.to_thread(live_through_kills, bare, proxy, "cut-steps")
        bare.kill_operators()
