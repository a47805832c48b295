"""What users do with a cluster, done with the real kubectl and helm against a tenant."""

import base64
import json
import socket
import subprocess

import pytest

from tenantry.api.wellknown import workload_namespace_name
from tenantry.kube.objects import dig, is_deleting
from tenantry.programs.packages import HELM, KUBECTL
from tests.support.host import assert_nothing_is_left, succeed
from tests.support.objects import config_map
from tests.support.waiting import eventually
from tests.support.workloads import (
    SERVE,
    claim,
    container,
    deployment,
    fetch,
    on_host,
    pod,
    service,
    shell,
    template,
    thing,
    wait_running,
)

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


@pytest.fixture(scope="module")
def tenant(node):
    host = node.up(operator=True)
    tenant = host.create_tenant(
        "shop", opaqueMetaPrefixes=["secret.example"], transparentMetaPrefixes=["shown.example"]
    )
    tenant.apply(pod("client"))
    wait_running(tenant, "client")
    yield tenant
    host("delete", "virtualclusters", "--all", "--all-namespaces")


def claims_of(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


def accepts(cluster, token, *audiences):
    review = thing(
        "authentication.k8s.io/v1", "TokenReview", "", spec={"token": token, "audiences": audiences}
    )
    review["metadata"] = {}
    reply = json.loads(cluster("create", "-f", "-", "-o", "json", stdin=json.dumps(review)))
    return dig(reply, "status", "authenticated", default=False)


@pytest.mark.smoke
def test_a_deployment_behind_a_service_answers_by_name_and_by_ip(tenant):
    tenant("create", "namespace", "store")
    created = json.loads(
        tenant("create", "-f", "-", "-o", "json", stdin=json.dumps(service("web", "store")))
    )
    tenant.apply(deployment("web", "store"))
    tenant("rollout", "status", "-n", "store", "deployment/web", "--timeout=2m")
    address = created["spec"]["clusterIP"]
    assert on_host(tenant, "service", "web", "store")["spec"]["clusterIP"] == address
    [server] = tenant.list("pods", "-n", "store")
    for name in (address, "web.store", "web.store.svc.cluster.local"):
        assert fetch(tenant, "client", name) == server["metadata"]["name"]
    assert fetch(tenant, server["metadata"]["name"], "web", "store") == server["metadata"]["name"]
    assert tenant.get("service", "web", "store")["metadata"]["uid"] == created["metadata"]["uid"]
    addresses = tenant.get("node", server["spec"]["nodeName"])["status"]["addresses"]
    assert server["status"]["hostIP"] in [entry["address"] for entry in addresses]
    eventually(
        lambda: "Started" in {event["reason"] for event in tenant.list("events", "-n", "store")}
    )


@pytest.mark.smoke
def test_a_stateful_set_keeps_its_file_and_its_name(tenant):
    spec = template(
        "db", containers=[container(SERVE, volumeMounts=[{"name": "data", "mountPath": "/data"}])]
    )
    spec |= {
        "serviceName": "db",
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}],
    }
    tenant.apply(service("db", clusterIP="None"), thing("apps/v1", "StatefulSet", "db", spec=spec))
    first = wait_running(tenant, "db-0")
    shell(tenant, "db-0", "echo kept >/data/file")
    tenant("delete", "pod", "db-0")
    second = wait_running(tenant, "db-0")
    assert second["metadata"]["uid"] != first["metadata"]["uid"]
    assert shell(tenant, "db-0", "cat /data/file") == "kept"
    for name in ("db-0.db.default.svc.cluster.local", shell(tenant, "db-0", "hostname -f")):
        eventually(
            lambda name=name: (
                second["status"]["podIP"]
                in shell(tenant, "client", f"nslookup -type=a {name} || true")
            )
        )

    bound = tenant.get("pvc", "data-db-0")
    assert (bound["status"]["phase"], bound["spec"]["storageClassName"]) == ("Bound", "standard")
    assert [v["spec"]["persistentVolumeReclaimPolicy"] for v in tenant.list("pv")] == ["Delete"]
    tenant("delete", "statefulset/db", "pvc/data-db-0")
    eventually(lambda: not on_host(tenant, "pvc", "data-db-0") and not tenant.list("pv"))


def test_a_job_with_an_init_container_completes_and_has_logs(tenant):
    shared = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
    spec = {
        "restartPolicy": "Never",
        "initContainers": [container("echo ready >/shared/note", "first", **shared)],
        "containers": [container("cat /shared/note", **shared)],
        "volumes": [{"name": "shared", "emptyDir": {}}],
    }
    tenant.apply(thing("batch/v1", "Job", "once", spec={"template": {"spec": spec}}))
    tenant("wait", "job/once", "--for=condition=Complete", "--timeout=2m")
    assert tenant("logs", "job/once", "-c", "main") == "ready\n"


def test_helm_installs_and_upgrades_a_chart(tenant, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: small, version: 1.0.0}")
    probe = {"readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1}}
    main = container(SERVE, env=[{"name": "ROUND", "value": "{{ .Release.Revision }}"}], **probe)
    for obj in (deployment("small", "charted", containers=[main]), service("small", "charted")):
        (tmp_path / "templates" / f"{obj['kind']}.yaml").write_text(json.dumps(obj))
    helm = (
        *tenant.launcher,
        HELM.bin / "helm",
        f"--kubeconfig={tenant.kubeconfig}",
        "-n",
        "charted",
    )
    succeed(*helm, "install", "small", tmp_path, "--create-namespace", "--wait")
    first = fetch(tenant, "client", "small.charted")
    succeed(*helm, "upgrade", "small", tmp_path, "--wait")
    eventually(lambda: fetch(tenant, "client", "small.charted") != first)
    assert not tenant.host.list("secrets", "-A", "-l", "owner=helm,name=small")
    tenant("delete", "namespace", "charted", "--wait=false")
    tenant.host.wait_gone("namespace", workload_namespace_name(tenant.root, "charted"))


@pytest.mark.smoke
def test_logs_exec_cp_and_port_forward(tenant, tmp_path):
    tenant.apply(
        pod("talker", containers=[container(f"touch /tmp/said; tail -f /tmp/said & {SERVE}")])
    )
    wait_running(tenant, "talker")
    kubectl = (*tenant.launcher, KUBECTL.bin / "kubectl", f"--kubeconfig={tenant.kubeconfig}")

    with subprocess.Popen(
        [*kubectl, "logs", "-f", "talker"], stdout=subprocess.PIPE, text=True
    ) as logs:
        try:
            for word in ("one", "two"):
                shell(tenant, "talker", f"echo {word} >>/tmp/said")
                assert logs.stdout.readline() == f"{word}\n"
        finally:
            logs.kill()
    assert tenant("logs", "talker", "--tail=1") == "two\n"
    assert (
        tenant("exec", "-i", "talker", "--", "sh", "-c", 'cat; echo "$0"', "a b&c=ü", stdin="in ")
        == "in a b&c=ü\n"
    )
    assert tenant.attempt("exec", "talker", "--", "sh", "-c", "exit 7").returncode == 7

    content = bytes(range(256)) * 8192
    (tmp_path / "sent").write_bytes(content)
    tenant("cp", tmp_path / "sent", "talker:/tmp/file")
    tenant("cp", "talker:/tmp/file", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == content

    with subprocess.Popen(
        [*kubectl, "port-forward", "talker", ":8080"], stdout=subprocess.PIPE, text=True
    ) as forward:
        try:
            port = int(forward.stdout.readline().split()[2].rpartition(":")[2])
            with tenant.host.network(), socket.create_connection(("127.0.0.1", port), 30) as link:
                link.sendall(b"GET / HTTP/1.0\r\n\r\n")
                assert link.makefile("rb").read().endswith(b"talker\n")
        finally:
            forward.kill()


def test_a_pod_believes_that_it_lives_in_the_tenant(tenant):
    def field(name, path):
        return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}

    variables = [
        field("NS", "metadata.namespace"),
        field("UID", "metadata.uid"),
        field("SA", "spec.serviceAccountName"),
    ]
    sources = [
        {"serviceAccountToken": {"path": "vault", "audience": "vault", "expirationSeconds": 600}},
        {
            "downwardAPI": {
                "items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]
            }
        },
    ]
    main = container(
        env=variables,
        envFrom=[{"configMapRef": {"name": "settings"}}],
        volumeMounts=[{"name": "more", "mountPath": "/more"}],
    )
    tenant("create", "serviceaccount", "robot")
    tenant.apply(config_map("settings", COLOUR="blue"), config_map("unused"))
    volumes = [{"name": "more", "projected": {"sources": sources}}]
    tenant.apply(
        pod(
            "inside",
            metadata={"labels": {"a": "b"}},
            containers=[main],
            serviceAccountName="robot",
            volumes=volumes,
        )
    )
    uid = wait_running(tenant, "inside")["metadata"]["uid"]

    said = shell(
        tenant, "inside", f"echo $NS $UID $SA $COLOUR $(cat {ACCOUNT}/namespace /more/labels)"
    )
    assert said == f'default {uid} robot blue defaulta="b"'
    assert on_host(tenant, "configmap", "unused") is None
    token, vault = (
        shell(tenant, "inside", f"cat {path}") for path in (f"{ACCOUNT}/token", "/more/vault")
    )
    assert (accepts(tenant, vault, "vault"), accepts(tenant, vault)) == (True, False)
    assert not accepts(tenant.host, token)

    # What an in-cluster client does, from the pod's own variables and files.
    address = shell(tenant, "inside", "echo $KUBERNETES_SERVICE_HOST")
    assert address != tenant.host.get("service", "kubernetes")["spec"]["clusterIP"]
    assert address in shell(
        tenant, "inside", "nslookup -type=a kubernetes.default.svc.cluster.local"
    )
    authority = tenant.kubeconfig.with_suffix(".crt")
    authority.write_text(shell(tenant, "inside", f"cat {ACCOUNT}/ca.crt"))
    client = (
        *tenant.launcher,
        KUBECTL.bin / "kubectl",
        "--kubeconfig=/dev/null",
        f"--server=https://{address}:443",
    )
    flags = (
        f"--certificate-authority={authority}",
        f"--token={token}",
    )
    assert "system:serviceaccount:default:robot" in succeed(*client, *flags, "auth", "whoami")

    secret = (f"tenantry-token-{uid}", workload_namespace_name(tenant.root, "default"))
    before = tenant.host.secret(*secret)
    due = {"metadata": {"annotations": {"tenantry.dev/renew-at": "2000-01-01T00:00:00Z"}}}
    tenant.host.patch("secret", secret[0], due, "-n", secret[1])
    renewed = eventually(lambda: (data := tenant.host.secret(*secret)) != before and data)
    assert {claims_of(t.decode())["kubernetes.io"]["pod"]["uid"] for t in renewed.values()} == {uid}
    tenant.apply(config_map("settings", COLOUR="red"))
    eventually(lambda: on_host(tenant, "configmap", "settings")["data"] == {"COLOUR": "red"})

    tenant("delete", "pod", "inside")
    eventually(lambda: not accepts(tenant, token))
    eventually(
        lambda: (
            not tenant.host.get("secret", *secret) and not on_host(tenant, "configmap", "settings")
        )
    )


def test_metadata_follows_the_prefixes_both_ways(tenant):
    tenant("label", "pod", "client", "plain=1", "secret.example/a=1", "gone=1")
    tenant("annotate", "pod", "client", "secret.example/b=1", "plain=2")
    eventually(lambda: "plain" in on_host(tenant, "pod", "client")["metadata"]["annotations"])
    hosts = ("pod", "client", "-n", workload_namespace_name(tenant.root, "default"))
    tenant.host("label", *hosts, "shown.example/zone=a", "hosts=1")
    tenant("label", "pod", "client", "gone-")
    eventually(lambda: "gone" not in on_host(tenant, "pod", "client")["metadata"]["labels"])
    metadata = on_host(tenant, "pod", "client")["metadata"]
    assert {"plain", "hosts"} <= metadata["labels"].keys()
    assert not [
        key for key in (*metadata["labels"], *metadata["annotations"]) if key.startswith("secret")
    ]
    eventually(lambda: "shown.example/zone" in tenant.get("pod", "client")["metadata"]["labels"])
    assert "hosts" not in tenant.get("pod", "client")["metadata"]["labels"]


def test_a_pod_has_the_same_class_on_both_sides_and_ends_gracefully(tenant):
    script = (
        "trap 'echo bye; until [ -e /tmp/go ]; do sleep 0.1; done; exit' TERM; sleep 86400 & wait"
    )
    tenant.apply(pod("slow", containers=[container(script)], terminationGracePeriodSeconds=300))
    assert wait_running(tenant, "slow")["status"]["qosClass"] == "Burstable"
    assert on_host(tenant, "pod", "slow")["status"]["qosClass"] == "Burstable"
    tenant("delete", "pod", "slow", "--wait=false")
    eventually(lambda: tenant("logs", "slow") == "bye\n")
    tenant.attempt("exec", "slow", "--", "touch", "/tmp/go")
    tenant.wait_gone("pod", "slow")
    assert on_host(tenant, "pod", "slow") is None


@pytest.mark.parametrize("haste", ["now", "force"])
def test_a_pod_that_is_deleted_in_haste_makes_room_for_its_successor(tenant, haste):
    name, deaf = f"deaf-{haste}", container("sleep 86400")
    tenant.apply(pod(name, containers=[deaf], terminationGracePeriodSeconds=300))
    wait_running(tenant, name)
    tenant("delete", "pod", name, f"--{haste}")
    tenant.apply(pod(name))
    wait_running(tenant, name)
    tenant("delete", "pod", name)


def test_a_pod_that_is_evicted_on_the_host_is_replaced(tenant):
    tenant("create", "namespace", "shaky")
    tenant.apply(deployment("web", "shaky"), service("web", "shaky"))
    tenant("rollout", "status", "-n", "shaky", "deployment/web", "--timeout=2m")
    [old] = tenant.list("pods", "-n", "shaky")
    tenant.host(
        "delete",
        "pod",
        old["metadata"]["name"],
        "-n",
        workload_namespace_name(tenant.root, "shaky"),
    )
    tenant.wait_gone("pod", old["metadata"]["name"], "shaky")
    assert fetch(tenant, "client", "web.shaky") != old["metadata"]["name"]


def has_one_copy_of_each_pod(tenant):
    host = tenant.host
    copies = host.list("pods", "-A", "-l", f"tenantry.dev/tenant={tenant.root}")
    sources = sorted(p["metadata"]["annotations"]["tenancy.x-k8s.io/uid"] for p in copies)
    pods = tenant.list("pods", "-A")
    assert sources == sorted(p["metadata"]["uid"] for p in pods)
    assert not any(map(is_deleting, pods))
    secrets = host.list("secrets", "-A", "-l", f"tenantry.dev/tenant={tenant.root}")
    assert sorted(s["metadata"]["name"].removeprefix("tenantry-token-") for s in secrets) == sources
    return True


def test_killing_the_operator_in_a_rollout_leaves_no_duplicate_and_no_orphan(tenant):
    host = tenant.host
    client = on_host(tenant, "pod", "client")
    tenant.apply(deployment("many", replicas=4), pod("unmourned"))
    wait_running(tenant, "unmourned")
    tenant("rollout", "status", "deployment/many", "--timeout=2m")
    tenant.patch("deployment", "many", {"spec": {"minReadySeconds": 2}})
    tenant("set", "env", "deployment/many", "ROUND=2")
    operator = ("-n", "tenantry-system")
    victims = eventually(lambda: len(found := host.operator_processes()) == 2 and found)
    eventually(lambda: len(host.list("pods", "-A", "-l", "app.kubernetes.io/name=many")) > 4)
    for victim in victims:
        victim.kill()
    host("scale", "deployment/tenantry", *operator, "--replicas=0")
    eventually(lambda: not host.list("pods", *operator))

    assert on_host(tenant, "pod", "client")["status"] == client["status"]
    tenant("delete", "pod", "unmourned", "--force")
    tenant.apply(service("many", clusterIP="10.96.200.200"))
    host("scale", "deployment/tenantry", *operator, "--replicas=2")
    tenant("rollout", "status", "deployment/many", "--timeout=3m")

    def are_the_same():
        assert has_one_copy_of_each_pod(tenant)
        address = dig(tenant.get("service", "many"), "spec", "clusterIP")
        return address == dig(on_host(tenant, "service", "many"), "spec", "clusterIP") and address

    assert fetch(tenant, "client", eventually(are_the_same)).startswith("many-")
    after = on_host(tenant, "pod", "client")
    assert (after["metadata"]["uid"], after["status"]) == (
        client["metadata"]["uid"],
        client["status"],
    )


def test_a_tenant_that_cannot_be_reached_loses_nothing_on_the_host(tenant):
    host, copies = (
        tenant.host,
        ("pods,services,secrets", "-A", "-l", f"tenantry.dev/tenant={tenant.root}"),
    )
    eventually(lambda: has_one_copy_of_each_pod(tenant))
    before = {obj["metadata"]["uid"] for obj in host.list(*copies)}
    with host.paused("kube-apiserver", "etcd-client:"):
        host.wait_ready("vc", "shop", status="False")
        host("delete", "pods", "--all", "-n", "tenantry-system")
        logs = (
            "logs",
            "-n",
            "tenantry-system",
            "-l",
            "app.kubernetes.io/name=tenantry",
            "--tail=-1",
        )
        eventually(lambda: "Watching pods: cannot reach" in host(*logs))
    host.wait_ready("vc", "shop")
    eventually(lambda: shell(tenant, "client", "echo back"))
    assert {obj["metadata"]["uid"] for obj in host.list(*copies)} == before


def test_deleting_the_tenant_removes_its_namespaces_before_its_finalizer(host):
    tenant, obj = host.create_tenant("doomed"), host.get("vc", "doomed")
    deaf = container("sleep 86400")
    tenant("create", "namespace", "store")
    tenant.apply(deployment("web", "store"), service("web", "store"))
    tenant.apply(pod("lingerer", containers=[deaf], terminationGracePeriodSeconds=604800))
    wait_running(tenant, "lingerer")
    host("delete", "vc", "doomed", "--timeout=3m")
    assert not host.list(
        "namespaces,pods,services", "-A", "-l", f"tenantry.dev/tenant={tenant.root}"
    )
    assert_nothing_is_left(host, obj)
