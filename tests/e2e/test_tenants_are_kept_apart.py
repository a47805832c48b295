"""Two tenants side by side, and each way out of a tenant. Packets stay between pods of the node."""

import ipaddress
import json
import socket
import ssl
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPSConnection

import pytest

from tenantry.api.wellknown import workload_namespace_name
from tenantry.kube.objects import dig, is_deleting
from tenantry.kube.quantities import parse_quantity
from tenantry.syncer.kinds.metrics import server_name
from tenantry.syncer.server.listener import _MOST_STREAMS
from tenantry.syncer.tenant.isolation import NARROWED, POLICY_NAMES
from tests.support.kubectl import ready
from tests.support.objects import cluster_version
from tests.support.replicas import table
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
    thing,
    wait_running,
    wait_warned,
)

WORKLOADS = {
    "ingresses": {"enabled": True},
    "quota": {"namespaces": 4, "requests.memory": "100Mi"},
    "containerDefaults": {"requests": {"cpu": "1m", "memory": "1Mi"}},
}


@pytest.fixture(scope="module")
def both(node):
    host = node.up(operator=True)
    host.apply(cluster_version("apart", workloads=WORKLOADS))
    # The second has a range of its own, in which only names route.
    tenants = (
        host.create_tenant("one", clusterVersionName="apart"),
        host.create_tenant("two", clusterVersionName="apart", serviceCidr="10.200.0.0/16"),
    )
    for tenant in tenants:
        tenant("create", "namespace", "shop")
        tenant.apply(service("web", "shop"), pod("client", "shop"))
    yield tenants
    host("delete", "virtualclusters", "--all", "--all-namespaces")


@pytest.fixture
def tenants(both):
    """Each runs the pod `client`, and one pod behind the Service `web`, in the namespace `shop`."""
    for tenant in both:
        tenant.apply(deployment("web", "shop"))
    for tenant in both:
        wait_running(tenant, "client", "shop")
        eventually(partial(serves, tenant))
    return both


def serves(tenant):
    pods = tenant.list("pods", "-n", "shop", "-l", "app.kubernetes.io/name=web")
    return [(ready(p).get("status"), is_deleting(p)) for p in pods] == [("True", False)]


@pytest.fixture
def one(tenants):
    return tenants[0]


def create(tenant, obj):
    """Whether it was created, and what kubectl has said beside that."""
    result = tenant.attempt("create", "-f", "-", stdin=json.dumps(obj))
    return result.returncode == 0, result.stderr


def assert_refused(tenant, obj, says):
    is_created, said = create(tenant, obj)
    assert (is_created, says in said) == (False, True), said


def create_unasked(tenant, obj):
    """As the tenant's administrator can, by pointing its admission at nothing for a moment."""
    name, nowhere = "tenantry-admission", {"matchLabels": {"no": "object"}}
    kind = "validatingwebhookconfiguration"
    hooks = [
        {"name": hook["name"], "objectSelector": nowhere}
        for hook in tenant.get(kind, name)["webhooks"]
    ]
    tenant("patch", kind, name, "-p", json.dumps({"webhooks": hooks}))
    eventually(lambda: create(tenant, obj)[0])
    tenant("delete", kind, name)
    probe = ("create", "service", "nodeport", "probe", "--tcp=1", "--dry-run=server")
    eventually(lambda: "without effect" in tenant.attempt(*probe).stderr)


def connects(tenant, expected):
    """From its pod `client`. `expected` says for each "address port" whether that works."""
    tries = "".join(f"(nc -w 1 {target} -e true && echo {target}) & " for target in expected)

    def check():
        reached = shell(tenant, "client", f"{tries} wait", "shop").splitlines()
        assert {target: target in reached for target in expected} == expected
        return True

    eventually(check)


def web_of(tenant):
    [web] = tenant.list("pods", "-n", "shop", "-l", "app.kubernetes.io/name=web")
    return web


def test_packets_stay_in_their_tenant_whatever_its_own_policies_allow(tenants):
    one, two = tenants
    host = one.host
    host.apply(pod("hosts", containers=[container(SERVE)]))
    hosts, own, others = (
        f"{found['status']['podIP']} 8080"
        for found in (wait_running(host, "hosts"), *map(web_of, tenants))
    )
    etcd, api = (
        host.get("pod", name, one.root)["status"]["podIP"] for name in ("etcd-0", "apiserver-0")
    )
    others_service = f"{on_host(two, 'service', 'web', 'shop')['spec']['clusterIP']} 80"
    isolated = {own: True, f"{api} 6443": True, "web 80": True, f"{etcd} 2379": False}
    isolated |= dict.fromkeys((hosts, others, others_service), False)
    connects(one, isolated)
    assert shell(host, "hosts", f"nc -w 1 {own} -e true || echo closed") == "closed"

    def policy(**rules):
        spec = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"], **rules}
        return thing("networking.k8s.io/v1", "NetworkPolicy", "tenantry", "shop", spec=spec)

    everybody = [{"ipBlock": {"cidr": "0.0.0.0/0"}}, {"namespaceSelector": {}}]
    for tenant in tenants:
        tenant.apply(policy(ingress=[{}, {"from": everybody}], egress=[{}, {"to": everybody}]))
    for tenant in tenants:
        for name in ("client", web_of(tenant)["metadata"]["name"]):
            eventually(
                lambda t=tenant, n=name: (
                    NARROWED["Ingress"] in on_host(t, "pod", n, "shop")["metadata"]["labels"]
                )
            )
    connects(one, isolated)
    assert shell(host, "hosts", f"nc -w 1 {own} -e true || echo closed") == "closed"

    one.apply(policy())
    connects(one, {own: False, f"{api} 6443": False})
    connects(two, {others: True})
    dns = {"ports": [{"protocol": "UDP", "port": 53}]}
    one.apply(
        policy(ingress=[{"from": [{"podSelector": {}}]}], egress=[dns, {"ports": [{"port": 8080}]}])
    )
    connects(one, isolated | {f"{api} 6443": False})
    for tenant in tenants:
        tenant("delete", "networkpolicy", "tenantry", "-n", "shop")
    connects(one, isolated)
    host("delete", "pod", "hosts")


def test_metrics_are_only_of_the_tenants_own_pods(tenants, call_kubelet):
    one, two = tenants

    def measured(tenant, path):
        reply = tenant("get", "--raw", f"/apis/metrics.k8s.io/v1beta1/{path}")
        return json.loads(reply)["items"]

    def names(tenant):
        return {
            (m["metadata"]["namespace"], m["metadata"]["name"]) for m in measured(tenant, "pods")
        }

    for tenant in tenants:
        eventually(lambda t=tenant: ("shop", web_of(t)["metadata"]["name"]) in names(t))
        own = {
            (p["metadata"]["namespace"], p["metadata"]["name"]) for p in tenant.list("pods", "-A")
        }
        assert names(tenant) <= own
    for namespace in (one.root, workload_namespace_name(two.root, "shop"), "tenantry-system"):
        assert measured(one, f"namespaces/{namespace}/pods") == []
    assert "not found" in one.refusal("top", "pod", web_of(two)["metadata"]["name"], "-n", "shop")
    [ours], [whole] = (measured(cluster, "nodes") for cluster in (one, one.host))
    assert (
        0 < parse_quantity(ours["usage"]["memory"]) < parse_quantity(whole["usage"]["memory"]) / 20
    )

    def status(presenting, asking_for, secret="front-proxy-ca"):
        path = "/apis/metrics.k8s.io/v1beta1/pods"
        return call_kubelet(path, presenting, secret, server_name(asking_for.root)).status

    assert [status(one, one), status(two, one), status(None, one)] == [200, 401, 401]
    assert status(one, one, "apiserver-kubelet-client") == 401


def test_the_same_names_do_not_meet(tenants):
    for tenant in tenants:
        shell(tenant, "client", f"echo {tenant.name} >/tmp/who", "shop")
    for tenant in tenants:
        [own] = tenant.list("pods", "-n", "shop", "-l", "app.kubernetes.io/name=web")
        for name in ("web", "web.shop.svc.cluster.local"):
            assert fetch(tenant, "client", name, "shop") == own["metadata"]["name"]
        assert shell(tenant, "client", "cat /tmp/who", "shop") == tenant.name
    shown = tenants[1].get("service", "web", "shop")["metadata"]["annotations"]
    routed = on_host(tenants[1], "service", "web", "shop")["spec"]["clusterIP"]
    assert shown["transparency.tenancy.x-k8s.io/clusterIP"] == routed


@pytest.fixture
def call_kubelet(tenants, tmp_path):
    """With a tenant's certificate, or with none. Always the same replica. The reply stays open."""
    one = tenants[0]
    [node] = one.list("nodes")
    address = (
        table(one.host).entries[table(one.host).leader].address,
        node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"],
    )

    def call(path, tenant=None, secret="apiserver-kubelet-client", name=None):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if tenant:
            pair = tenant.host.secret(secret, tenant.root)
            (tmp_path / "pair").write_bytes(pair["tls.crt"] + pair["tls.key"])
            tls.load_cert_chain(tmp_path / "pair")
        with one.host.network():
            link = stack.enter_context(closing(HTTPSConnection(*address, context=tls, timeout=30)))
            link.sock = tls.wrap_socket(socket.create_connection(address, 30), server_hostname=name)
            link.request("GET", path)
            return stack.enter_context(link.getresponse())

    with ExitStack() as stack:
        yield call


def logs_of_web(tenant):
    [web] = tenant.list("pods", "-n", "shop", "-l", "app.kubernetes.io/name=web")
    return f"/containerLogs/shop/{web['metadata']['name']}/main"


def test_a_tenant_has_only_so_many_streams_at_once(tenants, call_kubelet):
    one, two = tenants
    following = f"{logs_of_web(one)}?follow=true"
    replies = [call_kubelet(following, one) for _ in range(_MOST_STREAMS + 1)]
    assert [reply.status for reply in replies] == [200] * _MOST_STREAMS + [429]
    assert call_kubelet(logs_of_web(two), two).status == 200
    replies[0].close()
    eventually(lambda: call_kubelet(following, one).status == 200)


def test_the_kubelet_endpoint_serves_a_tenant_only_its_own_pods(tenants, call_kubelet):
    one, two = tenants

    def status(path, tenant=None):
        return call_kubelet(path, tenant).status

    logs = logs_of_web(one)
    assert [status(logs, one), status(logs, two), status(logs)] == [200, 404, 401]
    for path in (f"/containerLogs/{one.root}/etcd-0/etcd", "/pods", "/metrics", "/services/guess"):
        assert status(path, one) == 404


@pytest.mark.parametrize(
    ("name", "spec", "says"),
    [
        ("runtime", {"runtimeClassName": "raw"}, "spec.runtimeClassName"),
        ("network", {"hostNetwork": True}, "violates PodSecurity"),
        (
            "privileged",
            {"containers": [container(securityContext={"privileged": True})]},
            "violates PodSecurity",
        ),
        ("path", {"volumes": [{"name": "v", "hostPath": {"path": "/tmp"}}]}, "hostPath"),
    ],
)
def test_a_pod_that_reaches_for_the_host_is_refused(one, name, spec, says):
    one.apply(
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": "raw"},
            "handler": "runc",
        }
    )
    assert_refused(one, pod(name, "shop", **spec), says)
    create_unasked(one, pod(name, "shop", **spec))
    wait_warned(one, "Pod", name, says)
    assert on_host(one, "pod", name, "shop") is None
    one("delete", "pod", name, "-n", "shop")


def test_a_pod_cannot_mount_a_secret_of_the_host(one):
    one.host.apply(thing("v1", "Secret", "hosts", workload_namespace_name(one.root, "shop")))
    one.apply(pod("hosts", "shop", volumes=[{"name": "v", "secret": {"secretName": "hosts"}}]))
    wait_warned(one, "Pod", "hosts", "taken on the host")
    assert on_host(one, "pod", "hosts", "shop") is None
    one("delete", "pod", "hosts", "-n", "shop")


def test_a_pod_runs_without_its_priority_its_tolerations_and_any_account_of_the_host(one):
    notes = {"annotations": {"kubernetes.io/service-account.name": "default"}}
    one.apply(
        thing("v1", "Secret", "legacy", "shop", notes, type="kubernetes.io/service-account-token")
    )
    one("create", "serviceaccount", "tenantry", "-n", "shop")
    spec = {
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "serviceAccountName": "tenantry",
        "volumes": [{"name": "v", "secret": {"secretName": "legacy"}}],
    }
    one.apply(pod("pushy", "shop", **spec))
    wait_warned(one, "Pod", "pushy", "spec.tolerations, spec.priorityClassName")
    copy = on_host(one, "pod", "pushy", "shop")["spec"]
    assert (copy["priority"], copy["serviceAccountName"]) == (0, "default")
    assert all(toleration.get("tolerationSeconds") for toleration in copy["tolerations"])
    assert "serviceAccountToken" not in json.dumps(copy)
    assert on_host(one, "secret", "legacy", "shop")["type"] == "Opaque"


@pytest.mark.parametrize(
    ("name", "spec", "says"),
    [
        ("port", {"type": "NodePort"}, "the type NodePort"),
        ("balancer", {"type": "LoadBalancer"}, "the type LoadBalancer"),
        ("outside", {"externalIPs": ["192.0.2.1"]}, "spec.externalIPs"),
    ],
)
def test_a_service_stays_inside(one, name, spec, says):
    is_created, said = create(one, service(name, "shop", **spec))
    assert is_created and says in said
    wait_warned(one, "Service", name, says)
    copy = on_host(one, "service", name, "shop")["spec"]
    assert (copy["type"], copy.get("externalIPs")) == ("ClusterIP", None)


@contextmanager
def operators_paused(host):
    with ExitStack() as stack:
        for process in host.operator_processes():
            process.suspend()
            stack.callback(process.resume)
        yield


def test_hand_written_endpoints_may_name_only_the_tenants_own_pods(tenants):
    one = tenants[0]
    own, other = (
        t.list("pods", "-n", "shop", "-l", "app.kubernetes.io/name=web")[0] for t in tenants
    )
    subset = {
        "addresses": [{"ip": p["status"]["podIP"]} for p in (own, other)],
        "ports": [{"port": 8080}],
    }
    one.apply(
        service("manual", "shop", selector=None),
        thing("v1", "Endpoints", "manual", "shop", subsets=[subset]),
    )
    wait_warned(one, "Service", "manual", other["status"]["podIP"])

    def on_the_host():
        slices = one.host.list("endpointslices", "-A", "-l", "kubernetes.io/service-name=manual")
        return [
            a for s in slices for endpoint in s["endpoints"] or [] for a in endpoint["addresses"]
        ]

    assert on_the_host() == [own["status"]["podIP"]]
    assert fetch(one, "client", "manual", "shop") == own["metadata"]["name"]

    # Its IP is lost for good if another Service takes that before the copy is back.
    there = workload_namespace_name(one.root, "shop")
    with operators_paused(one.host):
        address = on_host(one, "service", "manual", "shop")["spec"]["clusterIP"]
        one.host("delete", "service", "manual", "-n", there)
        eventually(lambda: one.host.api.create(service("squatter", there, clusterIP=address)))
    wait_warned(one, "Service", "manual", "created again")
    eventually(lambda: one.get("endpoints", "manual", "shop"))
    # As the tenant's controller does when it hears late that the Service went.
    one("delete", "endpoints", "manual", "-n", "shop", "--ignore-not-found", "--wait=false")
    kept = eventually(lambda: one.get("endpoints", "manual", "shop"))
    assert len(kept["subsets"][0]["addresses"]) == 2
    assert fetch(one, "client", "manual", "shop") == own["metadata"]["name"]
    one("delete", "deployment", "web", "-n", "shop")
    eventually(lambda: on_the_host() == [])
    one("delete", "service", "manual", "-n", "shop")
    eventually(lambda: on_host(one, "service", "manual", "shop") is None)
    assert one.get("service", "manual", "shop") is None


@pytest.mark.parametrize(
    ("name", "spec", "says"),
    [
        ("named", {"volumeName": "pvc-of-another"}, "spec.volumeName"),
        ("chosen", {"selector": {"matchLabels": {"a": "b"}}}, "spec.selector"),
        (
            "cloned",
            {"dataSourceRef": {"kind": "PersistentVolumeClaim", "name": "data"}},
            "spec.dataSourceRef",
        ),
        ("static", {"storageClassName": ""}, "publishes no StorageClass"),
    ],
)
def test_a_claim_gets_only_a_new_volume(one, name, spec, says):
    assert (
        says
        in one.attempt(
            "create", "--dry-run=server", "-f", "-", stdin=json.dumps(claim(name, "shop", **spec))
        ).stderr
    )
    create_unasked(one, claim(name, "shop", **spec))
    wait_warned(one, "PersistentVolumeClaim", name, says)
    assert on_host(one, "pvc", name, "shop") is None


def test_an_ingress_host_belongs_to_the_first_to_ask(tenants):
    def ingress(name, host):
        backend = {"service": {"name": "web", "port": {"number": 80}}}
        rule = {
            "host": host,
            "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]},
        }
        return thing("networking.k8s.io/v1", "Ingress", name, "shop", spec={"rules": [rule]})

    one, two = tenants
    one.apply(ingress("front", "shop.example.com"))
    eventually(lambda: on_host(one, "ingress", "front", "shop"))
    for name, host in (("same", "shop.example.com"), ("wild", "*.example.com")):
        assert_refused(two, ingress(name, host), "in use outside this tenant")
        create_unasked(two, ingress(name, host))
        wait_warned(two, "Ingress", name, "in use outside this tenant")
        assert on_host(two, "ingress", name, "shop") is None


def namespaces_take_no_labels_no_others_name_and_have_a_limit(one):
    host, level = one.host, "pod-security.kubernetes.io/enforce"
    one("label", "namespace", "shop", f"{level}=privileged", "istio-injection=enabled")
    wait_warned(one, "Namespace", "shop", level)
    labels = host.get("namespace", workload_namespace_name(one.root, "shop"))["metadata"]["labels"]
    assert (labels[level], labels.get("istio-injection")) == ("baseline", None)

    taken = workload_namespace_name(one.root, "taken")
    host("create", "namespace", taken)
    one("create", "namespace", "taken")
    eventually(lambda: one.get("serviceaccount", "default", "taken"))
    assert_refused(one, pod("intruder", "taken"), "taken on the host")
    create_unasked(one, pod("intruder", "taken"))
    wait_warned(one, "Pod", "intruder", "taken on the host")
    assert not host.list("pods,networkpolicies", "-n", taken)

    for name in ("second", "third", "fourth"):
        one("create", "namespace", name)
        eventually(lambda name=name: host.get("namespace", workload_namespace_name(one.root, name)))
    assert "exceeded quota" in one.refusal("create", "namespace", "fifth")
    create_unasked(one, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "fifth"}})
    wait_warned(one, "Namespace", "fifth", "quota of 4 namespaces")


def the_quota_spans_namespaces_and_follows_the_cluster_version(one):
    big = [container(resources={"requests": {"memory": "60Mi"}})]
    one.apply(pod("big", "second", containers=big))
    wait_running(one, "big", "second")
    assert_refused(one, pod("more", "third", containers=big), "exceeded quota")
    assert "requests.memory: 60Mi/" in one("get", "resourcequota", "-n", "second")
    one("delete", "pod", "big", "-n", "second")
    eventually(lambda: create(one, pod("more", "third", containers=big))[0])
    wait_running(one, "more", "third")
    assert_refused(one, pod("most", "fourth", containers=big), "exceeded quota")
    one.host.patch("cv", "apart", {"spec": {"workloads": {"quota": {"requests.memory": "1Gi"}}}})
    eventually(lambda: create(one, pod("most", "fourth", containers=big))[0])
    wait_running(one, "most", "fourth")


def test_the_network_policy_admits_only_the_tenant_and_no_inside_address(one):
    closing, *allowing = (
        on_host(one, "networkpolicy", name, "shop")["spec"] for name in reversed(POLICY_NAMES)
    )
    assert closing == {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    rules = [rule for spec in allowing for rule in spec.get("ingress") or spec["egress"]]
    peers = [peer for rule in rules for peer in rule.get("from") or rule["to"]]
    for peer in (peer for peer in peers if "ipBlock" not in peer):
        assert list(peer["namespaceSelector"]["matchLabels"].values()) == [one.root]
    closed = [
        ipaddress.ip_network(n)
        for peer in peers
        for n in dig(peer, "ipBlock", "except", default=[])
    ]
    node = one.get("pod", "client", "shop")["status"]["hostIP"]
    for address in (node, "169.254.169.254", "fe80::1"):
        assert any(ipaddress.ip_address(address) in network for network in closed)


def test_namespaces_and_what_runs_in_them_are_limited(one):
    namespaces_take_no_labels_no_others_name_and_have_a_limit(one)
    the_quota_spans_namespaces_and_follows_the_cluster_version(one)
