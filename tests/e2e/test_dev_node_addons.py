"""What the dev node has in place of a CNI's policies, metrics-server and a volume resizer."""

import uuid

import pytest

from tenantry.dev.node import layout
from tenantry.kube.objects import dig
from tenantry.kube.quantities import parse_quantity
from tests.support.waiting import eventually
from tests.support.workloads import IDLE, claim, container, pod, service, shell, thing, wait_running

LISTEN = f"for port in 8080 8081 8090; do httpd -p $port -h /etc; done; {IDLE}"
METRICS = "/apis/metrics.k8s.io/v1beta1"


@pytest.fixture
def new_namespace(node):
    made = []

    def make(**labels):
        made.append(name := f"node-{uuid.uuid4().hex[:8]}")
        metadata = {"name": name, "labels": labels}
        node.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        eventually(lambda: node.get("serviceaccount", "default", name))
        return name

    yield make
    for name in made:
        node.api.delete("namespace", name)


def start(node, name, namespace, script=LISTEN, **spec):
    main = container(script, ports=[{"name": "web", "containerPort": 8080}])
    metadata = {"labels": {"app.kubernetes.io/name": name}}
    spec |= {"containers": [main], "terminationGracePeriodSeconds": 1}
    node.apply(pod(name, namespace, metadata, **spec))


def address(node, name, namespace):
    return wait_running(node, name, namespace)["status"]["podIP"]


def named(name):
    return {"matchLabels": {"app.kubernetes.io/name": name}}


def set_policy(node, namespace, **spec):
    policy = thing("networking.k8s.io/v1", "NetworkPolicy", "only", namespace, spec=spec)
    if node.get("networkpolicy", "only", namespace):
        path = f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies/only"
        node.api.request("PUT", path, policy)
    else:
        node.api.create(policy)


def reaches(node, name, namespace, expected):
    """`expected` says for each "address port" whether a connection is made."""
    tries = "".join(f"(nc -w 1 {target} -e true && echo {target}) & " for target in expected)

    def check():
        reached = shell(node, name, f"{tries} wait", namespace).splitlines()
        assert {target: target in reached for target in expected} == expected
        return True

    eventually(check, timeout=20)


def test_ingress_is_let_in_by_pod_namespace_block_and_port(node, new_namespace):
    here, there = new_namespace(), new_namespace(team="blue")
    for name, namespace in (("web", here), ("friend", here), ("friend", there)):
        start(node, name, namespace)
    node.apply(service("web", here))
    web, far = address(node, "web", here), address(node, "friend", there)
    address(node, "friend", here)
    by_service = f"{node.get('service', 'web', here)['spec']['clusterIP']} 80"
    targets = (f"{web} 8080", by_service, f"{web} 8081", f"{web} 8090")

    def lets_in(rule, *, near, distant):
        set_policy(node, here, podSelector=named("web"), ingress=[rule] if rule else [])
        for namespace, expected in ((here, near), (there, distant)):
            reaches(node, "friend", namespace, dict(zip(targets, map(bool, expected), strict=True)))

    everything, nothing = (1, 1, 1, 1), (0, 0, 0, 0)
    lets_in({"from": [{"podSelector": named("friend")}]}, near=everything, distant=nothing)
    blue = {"matchExpressions": [{"key": "team", "operator": "In", "values": ["blue"]}]}
    rule = {"from": [{"namespaceSelector": blue}], "ports": [{"port": "web"}]}
    lets_in(rule, near=nothing, distant=(1, 1, 0, 0))
    block = {"cidr": str(layout.POD_CIDR), "except": [f"{far}/32"]}
    ports = [{"port": 8081, "endPort": 8089}, {"port": 8090, "protocol": "UDP"}]
    lets_in({"from": [{"ipBlock": block}], "ports": ports}, near=(0, 0, 1, 0), distant=nothing)
    lets_in(None, near=nothing, distant=nothing)

    reaches(node, "web", here, {by_service: True, f"{far} 8080": True})
    from_the_node = f"/api/v1/namespaces/{here}/pods/web:8080/proxy/hostname"
    assert node("get", "--raw", from_the_node) == "web\n"
    link_local = shell(node, "web", "ip -6 -o address show eth0 | awk '{print $4}'", here)
    reaches(node, "friend", here, {f"{link_local.partition('/')[0]}%eth0 8080": False})


def test_egress_to_the_node_needs_a_rule_and_the_usual_one_opens_only_dns(node, new_namespace):
    here = new_namespace()
    start(node, "client", here)
    address(node, "client", here)
    api, dns = f"{layout.SERVICE_CIDR[1]} 443", f"{layout.DNS_ADDRESS} 53"
    reaches(node, "client", here, {api: True, dns: True})

    def allow(*peers):
        rules = [{"to": [peer]} for peer in peers]
        set_policy(node, here, podSelector={}, policyTypes=["Egress"], egress=rules)

    def resolves():
        lookup = "timeout 1 nslookup -type=a kubernetes.default.svc.cluster.local; true"
        return str(layout.SERVICE_CIDR[1]) + "\n" in shell(node, "client", lookup, here) + "\n"

    allow()
    reaches(node, "client", here, {api: False, dns: False})
    assert not resolves()
    allow({"namespaceSelector": {}, "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}})
    reaches(node, "client", here, {api: False, dns: True})
    assert resolves()
    allow({"ipBlock": {"cidr": f"{layout.ADDRESS}/32"}})
    reaches(node, "client", here, {api: True, dns: True})


def test_a_new_pods_first_packet_is_judged_by_its_rules(node, new_namespace):
    here = new_namespace()
    start(node, "web", here)
    web = address(node, "web", here)
    rule = {"from": [{"podSelector": named("friend")}]}
    set_policy(node, here, podSelector=named("web"), ingress=[rule])
    # The kernel counts each SYN that it has to send again.
    resent = "awk '/^Tcp: [0-9]/ {print $13}' /proc/net/snmp"
    for name in ("friend", "stranger"):
        script = f"nc -w 3 {web} 8080 -e true && echo reached with $({resent}) resent; true"
        start(node, name, here, script, restartPolicy="Never")
    for name, says in (("friend", "reached with 0 resent\n"), ("stranger", "nc: timed out\n")):
        eventually(lambda name=name: node.get("pod", name, here)["status"]["phase"] == "Succeeded")
        assert node("logs", name, "-n", here) == says


def test_metrics_are_served_to_those_whom_the_api_server_lets_ask(node, new_namespace):
    here = new_namespace()
    start(node, "busy", here, "while :; do usleep 2000; done")
    start(node, "idle", here)

    def usage(name):
        found = node.api.request("GET", f"{METRICS}/namespaces/{here}/pods/{name}")
        assert found
        return {k: parse_quantity(v) for k, v in found["containers"][0]["usage"].items()}

    eventually(lambda: usage("busy")["cpu"] > usage("idle")["cpu"] + parse_quantity("1m"))
    assert 0 < usage("idle")["memory"] < parse_quantity("32Mi")
    selected = f"{METRICS}/pods?labelSelector=app.kubernetes.io/name+in+(busy)"
    [item] = node.api.request("GET", selected)["items"]
    assert item["metadata"]["labels"] == {"app.kubernetes.io/name": "busy"}
    assert node("top", "pods", "-n", here, "--no-headers").split()[::3] == ["busy", "idle"]
    assert node("top", "nodes", "--no-headers").split()[0] == layout.NAME
    assert "NotFound" in node.refusal("top", "pod", "absent", "-n", here)
    assert "BadRequest" in node.refusal("get", "--raw", f"{METRICS}/pods?labelSelector=a+b")

    account = f"--as=system:serviceaccount:{here}:default"
    assert "Forbidden" in node.refusal("get", "--raw", f"{METRICS}/pods", account)
    port = node.get("apiservice", "v1beta1.metrics.k8s.io")["spec"]["service"]["port"]
    reaches(node, "idle", here, {f"{layout.ADDRESS} {port}": False, f"{layout.ADDRESS} 53": True})


def test_a_claim_and_its_volume_grow(node, new_namespace):
    here = new_namespace()
    node.apply(claim("data", here, "1Gi"))

    def size():
        return dig(node.get("pvc", "data", here), "status", "capacity", "storage")

    eventually(lambda: size() == "1Gi")
    node.patch("pvc", "data", {"spec": {"resources": {"requests": {"storage": "3Gi"}}}}, "-n", here)
    eventually(lambda: size() == "3Gi")
    volume = node.get("pv", node.get("pvc", "data", here)["spec"]["volumeName"])
    assert volume["spec"]["capacity"] == {"storage": "3Gi"}
