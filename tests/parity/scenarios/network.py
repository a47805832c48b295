"""Services, DNS and NetworkPolicies, with real packets."""

import re
from ipaddress import ip_address

from tenantry.kube.objects import only
from tests.parity.objects import (
    ACCOUNT,
    SERVE,
    app,
    config_map,
    container,
    grant,
    name_of,
    pod,
    python,
    server,
    service,
    thing,
    uid,
)
from tests.parity.scenario import Refused, Warned, scenario
from tests.parity.side import settles, wait

NETWORKING = "networking.k8s.io/v1"
_DNS_RULE = {
    "to": [
        {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}},
            "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}},
        }
    ],
    "ports": [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}],
}
_ASK_THE_API = f"""
import http.client, json, os, ssl
tls = ssl.create_default_context(cafile="{ACCOUNT}/ca.crt")
line = http.client.HTTPSConnection(os.path.expandvars(os.environ["TO"]), context=tls, timeout=20)
path = "/api/v1/namespaces/%s/configmaps/mark" % open("{ACCOUNT}/namespace").read()
line.request("GET", path, headers={{"Authorization": "Bearer " + open("{ACCOUNT}/token").read()}})
print(json.load(line.getresponse())["metadata"]["uid"])
"""
_UDP = """
import socket, sys
line = socket.socket(type=socket.SOCK_DGRAM)
line.bind(("", 5000))
while True:
    text, sender = line.recvfrom(99)
    line.sendto(text.upper(), sender)
"""


def ip(obj):
    return obj["spec"].get("clusterIP") or obj["status"]["podIP"]


def full(side, name):
    return f"{name}.{side.namespace}.svc.cluster.local"


def lookup(side, client, name, kind="a", server=""):
    """The last word of each record."""
    said = side.sh(client, f"timeout 3 nslookup -type={kind} {name} {server}")
    records = re.findall(r"(?m)^(?:Address: |.*\bname = |.*service = )(.+)$", said)
    return sorted(record.rstrip(".") for record in records)


def endpoints(side, name):
    slices = side.list("endpointslices", f"kubernetes.io/service-name={name}")
    return [endpoint for each in slices for endpoint in each.get("endpoints") or []]


def policy(name, selector, **spec):
    return thing(NETWORKING, "NetworkPolicy", name, spec={"podSelector": selector, **spec})


def closes(side, change, targets, closed):
    """All is open first, or a path that never worked would pass for one that was closed.

    `targets` has for each label the side and pod that connects, and where to.
    """

    def look():
        seen = {}
        for source in {target[:2] for target in targets.values()}:
            own = {label: to for label, (*by, to) in targets.items() if tuple(by) == source}
            seen |= source[0].connections(source[1], **own)
        return seen

    settles(look, dict.fromkeys(targets, "open"))
    side.create(*change)
    settles(look, expected := {label: "closed" if label in closed else "open" for label in targets})
    # Rules that come in two steps may close too much at first.
    return settles(look, expected)


def own_api_answers_at(side, address):
    mark = side.create(
        *grant(side.namespace, "default", ["get"], ["configmaps"]), config_map("mark")
    )
    client = python(side, _ASK_THE_API, env=[{"name": "TO", "value": address}])
    return side.output(client) == [uid(mark)]


@scenario()
def a_service_leads_to_its_pod_by_address_and_by_every_name(side):
    made = side.create(service("web"))
    side.start(server("web"), pod("client"))
    hosts = [
        ip(made),
        "web",
        f"web.{side.namespace}",
        f"web.{side.namespace}.svc",
        full(side, "web"),
    ]
    return {
        "pages": [side.fetch("client", host) for host in hosts],
        "resolves": lookup(side, "client", full(side, "web")) == [ip(made)],
        "spec": {
            k: v for k, v in side.get("service", "web")["spec"].items() if "clusterIP" not in k
        },
    }


@scenario()
def a_pod_reaches_itself_through_a_named_port_of_its_service(side):
    side.create(
        service("front", selector={"app": "web"}, ports=[{"port": 81, "targetPort": "web"}])
    )
    side.start(server("web"))
    return {"page": side.fetch("web", "front", 81)}


@scenario()
def a_service_keeps_a_client_with_one_pod(side):
    both = {"labels": {"app": "web"}}
    side.create(service("web", sessionAffinity="ClientIP"))
    side.start(server("one", metadata=both), server("two", metadata=both))
    wait(lambda: [e["conditions"]["ready"] for e in endpoints(side, "web")] == [True, True])
    side.fetch("one", "web")
    ask = r"for _ in $(seq 12); do printf 'GET / HTTP/1.0\r\n\r\n' | nc web 80 | tail -n 1; done"

    def pods_seen():
        return len(set(side.sh("one", ask).split()))

    sticky = pods_seen()
    side.patch("service", "web", {"spec": {"sessionAffinity": "None"}})
    return {"with affinity": sticky, "without": settles(pods_seen, 2)}


@scenario()
def a_service_carries_udp(side):
    made = side.create(service("echo", ports=[{"port": 7, "targetPort": 5000, "protocol": "UDP"}]))
    side.start(pod("echo", python(side, _UDP)))
    ask = (
        "import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(1); "
        f's.sendto(b"hello", ("{ip(made)}", 7)); print(s.recv(99).decode())'
    )
    return {"answer": settles(lambda: side.sh("echo", f"python -Sc '{ask}'"), "HELLO")}


@scenario()
def endpoints_follow_a_pods_readiness(side):
    probe = {"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 1}
    side.create(service("web"), pod("web", container(SERVE, readinessProbe=probe)))
    running = side.until_status("pod", "web", phase="Running")
    [before] = wait(lambda: endpoints(side, "web"))
    side.sh("web", "touch /tmp/ready")
    [after] = wait(lambda: [e for e in endpoints(side, "web") if e["conditions"]["ready"]])
    return {
        "before": before["conditions"],
        "after": only(after, "conditions", "nodeName"),
        "the pod's": (after["addresses"], after["targetRef"]["uid"])
        == ([ip(running)], uid(running)),
        "page": side.fetch("web", ip(side.get("service", "web"))),
    }


@scenario()
def a_service_without_a_selector_uses_endpoints_written_by_hand(side):
    backend = side.start(server("backend"))
    fields = {
        "addressType": "IPv4",
        "endpoints": [{"addresses": [ip(backend)], "conditions": {"ready": True}}],
        "ports": [{"name": "web", "port": 8080}],
    }
    metadata = {"labels": {"kubernetes.io/service-name": "web"}}
    side.create(service("web", selector=None))
    side.create(thing("discovery.k8s.io/v1", "EndpointSlice", "web", metadata, **fields))
    return {"page": side.fetch("backend", "web")}


@scenario()
def a_service_with_a_generated_name_keeps_its_identity(side):
    made = side.create(service(None, {"generateName": "web-"}, selector={"app": "web"}))
    side.start(server("web"))
    page = side.fetch("web", name_of(made))
    now = side.get("service", name_of(made))
    assert (uid(now), ip(now)) == (uid(made), ip(made)), "the Service was made again"
    return {"by name": page, "by address": side.fetch("web", ip(made))}


@scenario()
def an_external_name_becomes_a_cluster_ip_and_back(side):
    outside = {"type": "ExternalName", "externalName": "example.invalid"}
    made = side.create(service("front", selector={"app": "web"}, **outside))
    side.start(server("web"))
    changed = side.patch("service", "front", {"spec": {"type": "ClusterIP", "externalName": None}})
    page = side.fetch("web", "front")
    now = side.get("service", "front")
    assert (uid(now), ip(now)) == (uid(made), ip(changed)), "the Service was made again"
    by_address = side.fetch("web", ip(changed))
    side.patch("service", "front", {"spec": outside})
    alias = wait(lambda: lookup(side, "web", full(side, "front"), "cname"))
    return {"by name": page, "by address": by_address, "alias": alias}


@scenario(Warned("hostname -f"))
def a_headless_service_names_its_pods(side):
    side.create(service("db", clusterIP="None"))
    member = side.start(server("db", hostname="first", subdomain="db"))
    for name in ("db", "first.db"):
        settles(lambda name=name: lookup(side, "db", full(side, name)), [ip(member)])
    return {
        "srv": wait(lambda: lookup(side, "db", full(side, "_web._tcp.db"), "srv")),
        "reverse": wait(lambda: lookup(side, "db", ip_address(ip(member)).reverse_pointer, "ptr")),
    }


@scenario(Warned("hostname -f", about=("name",)))
def a_pod_knows_its_full_host_name(side):
    side.create(service("db", clusterIP="None"))
    return {"name": side.output("hostname -f", hostname="first", subdomain="db")}


@scenario()
def a_pod_searches_the_usual_domains(side):
    return {"resolver": sorted(side.output("grep -v nameserver /etc/resolv.conf"))}


@scenario()
def a_pod_may_bring_its_own_resolver_and_hosts(side):
    config = {"nameservers": ["127.0.0.53"], "searches": ["example.invalid"]}
    aliases = [{"ip": "127.0.0.9", "hostnames": ["mirror"]}]
    script = "cat /etc/resolv.conf; grep mirror /etc/hosts"
    return {"files": side.output(script, dnsPolicy="None", dnsConfig=config, hostAliases=aliases)}


@scenario()
def the_dns_service_is_where_programs_look_for_it(side):
    dns = side.within("kube-system").get("service", "kube-dns")
    assert dns, "there is no kube-system/kube-dns"
    made = side.create(service("web"))
    side.start(pod("client"))
    settles(lambda: lookup(side, "client", full(side, "web"), server=ip(dns)), [ip(made)])
    by_name = "kube-dns.kube-system.svc.cluster.local"
    return {
        "ports": sorted((port["protocol"], port["port"]) for port in dns["spec"]["ports"]),
        "label": dns["metadata"]["labels"].get("k8s-app"),
        "resolves": lookup(side, "client", by_name) == [ip(dns)],
        "the pods' resolver": f"nameserver {ip(dns)}" in side.sh("client", "cat /etc/resolv.conf"),
    }


@scenario()
def the_kubernetes_service_leads_to_the_clusters_own_api(side):
    api = side.within("default").get("service", "kubernetes")
    side.start(pod("client"))
    name = "kubernetes.default.svc.cluster.local"
    return {
        "answers": own_api_answers_at(side, ip(api)),
        "port": only(api["spec"]["ports"][0], "name", "port"),
        "resolves": lookup(side, "client", name) == [ip(api)],
        "in the environment": side.sh("client", "echo $KUBERNETES_SERVICE_HOST") == ip(api),
        "has endpoints": bool(endpoints(side.within("default"), "kubernetes")),
    }


@scenario()
def a_pod_reaches_the_api_by_its_usual_name(side):
    return {"answers": own_api_answers_at(side, "kubernetes.default.svc")}


@scenario()
def a_pod_finds_services_in_its_environment(side):
    address = ip(side.create(service("web")))
    lines = side.output("env | grep -E '^(WEB|KUBERNETES)_' | sort")
    own = [line.replace(address, "ADDRESS") for line in lines if line.startswith("WEB")]
    return {"web": own, "names": [line.partition("=")[0] for line in lines]}


@scenario()
def the_api_server_is_a_proxy_for_pods_and_services(side):
    side.create(service("web"))
    side.start(server("web"))

    def page(kind, name):
        reply = side.attempt("GET", f"{side.path(kind)}/{name}/proxy/")
        assert reply.code == 200, reply
        return reply.text

    return {
        "pod": wait(lambda: page("pod", "web:8080")),
        "service": wait(lambda: page("svc", "web:web")),
    }


@scenario(Warned("NodePort", about=("node port",)))
def a_node_port_opens_on_the_node(side):
    made = side.create(service("web", type="NodePort"))
    node = side.start(server("web"))["status"]["hostIP"]
    page = side.fetch("web", ip(made))
    reached = side.connections("web", port=f"{node} {made['spec']['ports'][0]['nodePort']}")
    return {"page": page, "node port": reached["port"] == "open"}


@scenario(Warned("LoadBalancer"))
def a_load_balancer_has_a_cluster_ip_too(side):
    made = side.create(service("web", type="LoadBalancer"))
    side.start(server("web"))
    return {"page": side.fetch("web", ip(made))}


@scenario(Warned("externalIPs", about=("external",)))
def a_service_answers_at_an_external_address(side):
    # Unused, and inside the node's own network.
    address = "10.96.255.250"
    made = side.create(service("web", externalIPs=[address]))
    side.start(server("web"))
    page = side.fetch("web", ip(made))
    return {"page": page, "external": side.connections("web", it=f"{address} 80")["it"] == "open"}


@scenario(Refused("Ingress"))
def an_ingress_is_accepted(side):
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
    rules = [{"host": "shop.example.invalid", "http": {"paths": paths}}]
    return {"spec": side.create(thing(NETWORKING, "Ingress", "web", spec={"rules": rules}))["spec"]}


@scenario()
def a_deny_all_policy_closes_a_namespace_until_it_is_deleted(side):
    by_service = f"{ip(side.create(service('web')))} 80"
    web = side.start(pod("client"), server("web"))
    targets = {"pod": (side, "client", f"{ip(web)} 8080"), "service": (side, "client", by_service)}
    closed = closes(side, [policy("deny", {}, policyTypes=["Ingress"])], targets, targets)
    side.delete("networkpolicy", "deny")
    return {"closed": closed, "opened again": side.fetch("client", ip(web), 8080)}


@scenario()
def a_pod_that_starts_under_a_deny_all_policy_is_closed(side):
    side.create(policy("deny", app("late"), policyTypes=["Egress"]))
    web = side.start(server("web"))
    script = f"nc -w 2 {ip(web)} 8080 -e true 2>/dev/null && echo open || echo closed"
    return {
        "another": side.output(script),
        "selected": side.output(script, metadata={"labels": {"app": "late"}}),
    }


@scenario()
def a_policy_lets_in_pods_by_their_labels(side):
    web = f"{ip(side.start(pod('friend'), pod('stranger'), server('web')))} 8080"
    rule = {"from": [{"podSelector": app("friend")}]}
    targets = {name: (side, name, web) for name in ("friend", "stranger")}
    seen = closes(side, [policy("web", app("web"), ingress=[rule])], targets, ["stranger"])
    side.patch("pod", "stranger", {"metadata": {"labels": {"app": "friend"}}})
    after = settles(lambda: side.connections("stranger", web=web), {"web": "open"})
    return {"before": seen, "relabelled": after}


@scenario()
def a_policy_lets_in_namespaces_by_their_labels(side):
    blue = side.neighbour(team=side.namespace)
    blue.create(pod("client"))
    web = f"{ip(side.start(pod('client'), server('web')))} 8080"
    blue.ready("client")
    rule = {"from": [{"namespaceSelector": {"matchLabels": {"team": side.namespace}}}]}
    targets = {"blue": (blue, "client", web), "own": (side, "client", web)}
    seen = closes(side, [policy("web", app("web"), ingress=[rule])], targets, ["own"])
    side.patch("namespace", blue.namespace, {"metadata": {"labels": {"team": None}}})
    after = settles(lambda: blue.connections("client", web=web), {"web": "closed"})
    return {"before": seen, "relabelled": after}


@scenario()
def a_policy_lets_in_one_port(side):
    web = ip(side.start(pod("client"), server("web")))
    targets = {"named": (side, "client", f"{web} 8080"), "other": (side, "client", f"{web} 8081")}
    only_web = policy("web", app("web"), ingress=[{"ports": [{"port": "web"}]}])
    seen = closes(side, [only_web], targets, ["other"])
    side.create(policy("more", app("web"), ingress=[{"ports": [{"port": 8081, "endPort": 8089}]}]))
    return {"one policy": seen, "two add up": side.fetch("client", web, 8081)}


@scenario(Warned("ipBlock", about=("friend let in",)))
def a_policy_lets_in_a_block_of_addresses(side):
    side.create(pod("friend"), server("web"))
    stranger = side.start(pod("stranger"))
    side.ready("friend")
    block = {"cidr": "0.0.0.0/0", "except": [f"{ip(stranger)}/32"]}
    web = f"{ip(side.ready('web'))} 8080"
    by_block = policy("web", app("web"), ingress=[{"from": [{"ipBlock": block}]}])
    seen = closes(side, [by_block], {"stranger": (side, "stranger", web)}, ["stranger"])
    return seen | {"friend let in": side.connections("friend", web=web) == {"web": "open"}}


@scenario()
def an_egress_policy_with_the_usual_dns_rule_leaves_names_working(side):
    side.create(service("web"), service("db"))
    side.start(pod("client"), server("web"), server("db"))
    rules = [_DNS_RULE, {"to": [{"podSelector": app("web")}]}]
    targets = {name: (side, "client", f"{name} 80") for name in ("web", "db")}
    targets["api"] = (side, "client", "$KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT")
    narrow = policy("client", app("client"), policyTypes=["Egress"], egress=rules)
    return {"seen": closes(side, [narrow], targets, ["db", "api"])}


@scenario()
def a_policy_that_denies_all_egress_stops_dns_but_not_replies(side):
    made = side.create(service("web"))
    web = side.start(pod("client"), server("web"))
    settles(lambda: lookup(side, "web", full(side, "web")), [ip(made)])
    side.create(policy("deny", app("web"), policyTypes=["Egress"]))
    wait(lambda: not lookup(side, "web", full(side, "web")))
    return {"reply": side.fetch("client", ip(web), 8080)}
