"""Real kubelets join a tenant with kubeadm, and their pods run on through its changes."""

import json
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tenantry.kube.durations import now
from tenantry.kube.objects import dig, encode_data
from tenantry.pki import certificates
from tenantry.programs import packages
from tenantry.tenants.nodes.agent.delivery import TRUST_ANNOTATION
from tests.support.care import cli, client_with
from tests.support.host import run
from tests.support.objects import cluster_version, config_map
from tests.support.waiting import eventually
from tests.support.webhook import webhook_program
from tests.support.workers import add_worker, load_version, own_nodes_tenant
from tests.support.workloads import (
    SERVE,
    container,
    deployment,
    fetch,
    pod,
    service,
    shell,
    thing,
    wait_running,
)

OLD, NEW = "v1.33.4", "v1.34.3"
APP = "app.kubernetes.io/name"
KUBELETS_PAIR = "/var/lib/kubelet/pki/kubelet-client-current.pem"
WEBHOOK = webhook_program(
    '{"allowed": False, "status": {"message": "refused on " + os.environ["NODE"]}}', folder="/tls"
)


def status_of(tenant):
    return tenant.host.get("vc", tenant.name)["status"]


def deploy(tenant, workers):
    """One replica for each worker."""
    spread = {
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": {"matchLabels": {APP: "web"}},
    }
    main = container(f"echo started as $(hostname); {SERVE}")
    spec = {"containers": [main], "topologySpreadConstraints": [spread]}
    tenant.apply(deployment("web", replicas=len(workers), **spec), service("web"))
    tenant("rollout", "status", "deployment/web", "--timeout=3m")
    assert sorted(web_pods(tenant).values()) == sorted(worker.name for worker in workers)


def web_pods(tenant):
    pods = tenant.list("pods", "-l", f"{APP}=web")
    return {p["metadata"]["name"]: p["spec"]["nodeName"] for p in pods}


def install_webhook(tenant, worker):
    """It runs on that worker, and refuses the ConfigMaps that are labelled with its name."""
    name, day = f"hook-{worker.name}", timedelta(days=1)
    ca = certificates.new_authority("hook", lifetime=day, now=now())
    hosts, usages = (f"{name}.default.svc",), (certificates.SERVER,)
    leaf = certificates.LeafSpec(common_name="hook", usages=usages, lifetime=day, hosts=hosts)
    pair = certificates.issue(leaf, ca, now=now())
    main = container(
        image=status_of(tenant)["relay"]["image"],
        command=["python", "-Suc", WEBHOOK],
        env=[{"name": "NODE", "value": worker.name}],
        volumeMounts=[{"name": "tls", "mountPath": "/tls"}],
    )
    spec = {
        "nodeName": worker.name,
        "containers": [main],
        "volumes": [{"name": "tls", "secret": {"secretName": name}}],
        "terminationGracePeriodSeconds": 1,
    }
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
    webhook = {
        "name": f"{name}.example.com",
        "clientConfig": {
            "service": {"namespace": "default", "name": name, "port": 80},
            **encode_data({"caBundle": ca.certificate_pem}),
        },
        "rules": [rule | {"operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": {"judge": worker.name}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    admission = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
    tenant.apply(
        thing("v1", "Secret", name, data=encode_data(pair.to_data())),
        pod(name, metadata={"labels": {APP: name}}, **spec),
        service(name),
        thing(*admission, name, webhooks=[webhook]),
    )
    wait_running(tenant, name)


def everything_works(tenant):
    pods = web_pods(tenant)
    for name, node in pods.items():
        answers_by_name_and_is_reached(tenant, name, node, set(pods))
    eventually(lambda: [c["type"] for c in status_of(tenant)["conditions"]] == ["Ready"])


def answers_by_name_and_is_reached(tenant, name, node, replicas):
    assert eventually(lambda: tenant("logs", name)) == f"started as {name}\n"
    assert eventually(lambda: shell(tenant, name, "hostname")) == name
    answered = set()
    eventually(lambda: answered.add(fetch(tenant, name, "web.default.svc")) or answered == replicas)
    judged = config_map("judged")
    judged["metadata"]["labels"] = {"judge": node}
    create = ("create", "--dry-run=server", "-f", "-")
    eventually(lambda: f"refused on {node}" in tenant.refusal(*create, stdin=json.dumps(judged)))


def containers_of(tenant):
    return {
        found["metadata"]["name"]: (state["containerID"], state["restartCount"], state["ready"])
        for found in tenant.list("pods")
        for state in found["status"]["containerStatuses"]
    }


def a_nodes_credentials_open_nothing_else(tenant, worker, other):
    host, pair = tenant.host, tenant.kubeconfig.with_name("kubelet.pem")
    pair.write_text(worker.read(KUBELETS_PAIR))

    def as_the_node(cluster):
        config = json.loads(cluster("config", "view", "--raw", "-o", "json"))
        config["users"][0]["user"] = {"client-certificate": str(pair), "client-key": str(pair)}
        return client_with(cluster, "as-node", json.dumps(config))

    assert worker.name in as_the_node(tenant)("auth", "whoami")
    assert "Forbidden" in as_the_node(tenant).refusal("get", "secrets", "-n", "kube-system")
    for stranger in (other, host):
        assert "Unauthorized" in as_the_node(stranger).refusal("get", "--raw=/api")

    def etcd_answers(file):
        address = host.get("pod", "etcd-0", tenant.root)["status"]["podIP"]
        command = (
            "curl",
            "-sk",
            "--noproxy",
            "*",
            "--cert",
            file,
            f"https://{address}:2379/version",
        )
        return "etcdserver" in run(*host.launcher, *command).stdout

    servers = host.secret("apiserver-etcd-client", tenant.root)
    (right := pair.with_name("etcd.pem")).write_bytes(servers["tls.crt"] + servers["tls.key"])
    assert etcd_answers(right)
    assert not etcd_answers(pair)


def it_is_upgraded(tenant):
    cli(tenant.host, "upgrade", tenant.name, f"--cluster-version={tenant.name}-new")
    assert status_of(tenant)["kubernetesVersion"] == NEW
    tenant("rollout", "status", "daemonset/kube-proxy", "-n", "kube-system", "--timeout=3m")
    proxies = tenant.list("pods", "-n", "kube-system", "-l", "k8s-app=kube-proxy")
    assert {p["spec"]["containers"][0]["image"].partition(":")[2] for p in proxies} == {NEW}


def it_gets_a_new_ca(tenant, workers):
    host, old = tenant.host, tenant.kubeconfig.read_text()
    cli(host, "rotate-ca", tenant.name, "--overlap=0s")
    eventually(lambda: dig(status_of(tenant), "caRotation", "finishedAt"), timeout=240)
    host.tenant(tenant.name)  # For its new kubeconfig.
    assert client_with(tenant, "old", old).refusal("get", "nodes")
    new = ssl.PEM_cert_to_DER_cert(host.secret("root-ca", tenant.root)["tls.crt"].decode())
    for worker in workers:
        eventually(lambda w=worker: w.read("/etc/kubernetes/pki/ca.crt").count("BEGIN") == 1)
        assert ssl.PEM_cert_to_DER_cert(worker.read("/etc/kubernetes/pki/ca.crt")) == new
        reports_again(tenant, worker)


def reports_again(tenant, worker):
    def renewed():
        return dig(tenant.get("lease", worker.name, "kube-node-lease"), "spec", "renewTime")

    before = renewed()
    eventually(lambda: renewed() != before)


def its_certificates_are_renewed(tenant):
    def certificate():
        return tenant.host.secret("apiserver-kubelet-client", tenant.root)["tls.crt"]

    before = certificate()
    tenant.host.patch("vc", tenant.name, {"spec": {"pkiExpireDays": 30}})
    eventually(lambda: certificate() != before)
    tenant.host.tenant(tenant.name)


def it_is_restored(tenant, workers):
    """To a snapshot from which the last worker is missing."""
    snapshot = cli(tenant.host, "snapshot", tenant.name).strip()
    latecomer = add_worker(tenant, "--nat").wait_ready()
    assert latecomer.node()["status"]["nodeInfo"]["kubeletVersion"] == NEW
    eventually(lambda: status_of(tenant)["nodes"]["ready"] == len(workers) + 1)
    # This etcd takes revisions back, and only an agent that has started can restart the kubelet.
    eventually(lambda: dig(latecomer.node(), "metadata", "annotations", TRUST_ANNOTATION))
    cli(tenant.host, "restore", tenant.name, f"--from={snapshot}", "--in-place")
    for worker in (*workers, latecomer):
        reports_again(tenant, worker)
    eventually(latecomer.node)  # Once its kubelet has filled in the status.
    tenant.apply(pod("late", nodeName=latecomer.wait_ready().name))
    wait_running(tenant, "late")
    assert eventually(lambda: shell(tenant, "late", "hostname")) == "late"
    it_loses(tenant, latecomer)


def its_kubelet_is_upgraded(tenant, worker):
    """As the manual says."""
    programs = packages.kubernetes_server(NEW).bin
    worker.run(programs / "kubeadm", "upgrade", "node")
    worker.run("ln", "-sf", programs / "kubelet", "/usr/local/bin/kubelet")
    worker.run("systemctl", "restart", "kubelet")
    eventually(lambda: worker.node()["status"]["nodeInfo"]["kubeletVersion"] == NEW)


def it_loses(tenant, worker):
    total = status_of(tenant)["nodes"]["total"]
    tenant("drain", worker.name, "--ignore-daemonsets", "--force", "--timeout=3m")
    tenant("delete", "node", worker.name)
    worker.remove()
    tenant("rollout", "status", "deployment/web", "--timeout=3m")
    assert worker.name not in web_pods(tenant).values()
    eventually(lambda: status_of(tenant)["nodes"] == {"total": total - 1, "ready": total - 1})


def test_two_workers_keep_their_pods_through_an_upgrade_a_new_ca_and_a_restore(host):
    shape = {"nodes": {}, "expose": "NodePort"}
    load_version(host, NEW)
    host.apply(cluster_version("metal-new", kubernetesVersion=NEW, **shape))
    try:
        with own_nodes_tenant(host, "metal", version={"kubernetesVersion": OLD, **shape}) as tenant:
            assert host.cli("cluster", "join-command", "metal").stderr == ""
            workers = [add_worker(tenant), add_worker(tenant, "--nat")]
            for worker in workers:
                install_webhook(tenant, worker.wait_ready())
            deploy(tenant, workers)
            everything_works(tenant)
            before = containers_of(tenant)
            for change in (
                lambda: it_is_upgraded(tenant),
                lambda: it_gets_a_new_ca(tenant, workers),
                lambda: its_certificates_are_renewed(tenant),
                lambda: it_is_restored(tenant, workers),
            ):
                change()
                everything_works(tenant)
                assert containers_of(tenant) == before
            its_kubelet_is_upgraded(tenant, workers[0])
            everything_works(tenant)
            it_loses(tenant, workers[1])
            answers = {fetch(tenant, name, "web") for name in web_pods(tenant)}
            assert answers <= web_pods(tenant).keys()
    finally:
        host("delete", "clusterversion", "metal-new")
        host("delete", "clustersnapshots", "--all")


def test_a_nodes_credentials_open_neither_etcd_nor_another_tenant_nor_the_host(host):
    with own_nodes_tenant(host, "ours") as tenant, own_nodes_tenant(host, "theirs") as other:
        a_nodes_credentials_open_nothing_else(tenant, add_worker(tenant), other)


def test_a_load_balancer_s_name_is_what_machines_join_and_its_address_what_pods_call(host):
    def give_it_a_name():
        root = eventually(lambda: dig(host.get("vc", "named"), "status", "clusterNamespace"))
        eventually(lambda: host.get("service", "apiserver-svc", root))
        balancer = {"ingress": [{"hostname": f"apiserver-svc.{root}.svc.cluster.local"}]}
        where = ("-n", root, "--subresource=status")
        host.patch("service", "apiserver-svc", {"status": {"loadBalancer": balancer}}, *where)

    with ThreadPoolExecutor() as cloud:
        named = cloud.submit(give_it_a_name)
        with own_nodes_tenant(host, "named", version={"expose": "LoadBalancer"}) as tenant:
            named.result()
            address = host.get("service", "apiserver-svc", tenant.root)["spec"]["clusterIP"]
            # This machine does not ask the dev node's DNS, as the operator does.
            tenant.kubeconfig.write_text(
                re.sub("https://.*:6443", f"https://{address}:6443", tenant.kubeconfig.read_text())
            )
            assert tenant.get("endpointslice", "kubernetes")["endpoints"][0]["addresses"] == [
                address
            ]
            line = cli(host, "join-command", "named")
            assert line.startswith(
                f"kubeadm join apiserver-svc.{tenant.root}.svc.cluster.local:6443"
            )


@pytest.mark.smoke
def test_a_worker_behind_nat_joins_and_is_reached(host):
    with own_nodes_tenant(host, "edge") as tenant:
        assert "is a ClusterIP" in host.cli("cluster", "join-command", "edge").stderr
        worker = add_worker(tenant, "--nat").wait_ready()
        install_webhook(tenant, worker)
        deploy(tenant, [worker])
        everything_works(tenant)
