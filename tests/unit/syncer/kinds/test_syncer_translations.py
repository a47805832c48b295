import copy
from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenantry.api.wellknown import workload_namespace_name
from tenantry.api.workloads import Workloads
from tenantry.kube.objects import Key
from tenantry.kube.quantities import format_quantity, parse_quantity
from tenantry.syncer.kinds import endpointslices, ingresses, services
from tenantry.syncer.kinds.claims import Claims
from tenantry.syncer.kinds.pods import Pods
from tenantry.syncer.pods import rules, status
from tenantry.syncer.pods.spec import host_pod, token_requests
from tenantry.syncer.storage import translate
from tenantry.syncer.tenant.config import Refused, SyncConfig, data_name
from tenantry.syncer.tenant.copies import Copies
from tests.support.workloads import claim, container, pod, service, thing

CONFIG = SyncConfig(
    tenant=Key("default", "a"),
    uid="tenant-uid",
    root="root",
    policy=Workloads(),
    cluster_domain="cluster.local",
    shares_range=True,
    api_address="10.96.0.2",
    api_selector={"component-name": "apiserver"},
    dns_address="10.96.0.3",
    opaque_prefixes=("hidden.example",),
    transparent_prefixes=("shown.example", "tenantry"),
)
REQUIRED = rules.REQUIRED


def with_policy(**policy):
    return replace(CONFIG, policy=Workloads.model_validate(policy))


def own_pod(**spec):
    return pod("web", "shop", {"uid": "uid-1"}, **spec)


def test_namespaces_are_named_by_upstreams_rule():
    root, name = "default-aa5e28-vc-sample-1", "a-very-long-tenant-namespace-name-for-payments"
    assert workload_namespace_name(root, "shop") == f"{root}-shop"
    assert workload_namespace_name(root, name) == f"{root}-a-very-long-tenant-namespace-n-3d643"


@pytest.mark.parametrize(
    ("key", "fate"),
    [
        ("app", "passed"),
        ("app.kubernetes.io/name", "passed"),
        ("notkubernetes.io/a", "passed"),
        ("kubernetes.io/service-account.name", "opaque"),
        ("nginx.ingress.kubernetes.io/server-snippet", "opaque"),
        ("k8s.v1.cni.cncf.io/networks", "opaque"),
        ("tenancy.x-k8s.io/cluster", "opaque"),
        ("tenantry.dev/owner-uid", "opaque"),
        ("hidden.example/a", "opaque"),
        ("shown.example/a", "transparent"),
        ("transparency.tenancy.x-k8s.io/a", "transparent"),
    ],
)
def test_what_becomes_of_a_label_and_an_annotation(key, fate):
    both = {"labels": {key: "mine"}, "annotations": {key: "mine"}}
    down = CONFIG.metadata(thing("v1", "Pod", "a", metadata=both))
    assert [down[field].get(key) == "mine" for field in both] == [fate == "passed"] * 2
    assert (down["labels"].get(CONFIG.label(key)) == "mine") == (fate != "transparent")
    assert CONFIG.metadata_up({}, {"metadata": both}) == (both if fate == "transparent" else {})


def test_the_administrator_can_let_a_prefix_through_but_not_ours():
    config = with_policy(allowedPrefixes=["nginx.ingress.kubernetes.io/", "tenantry.dev"])
    assert not config.is_opaque("nginx.ingress.kubernetes.io/rewrite-target")
    assert config.is_opaque("tenantry.dev/tenant")


@given(
    st.sets(
        st.sampled_from(["kube-root-ca.crt", "tenantry-token-1", "a"])
        | st.text("ab-", max_size=253)
    )
)
def test_no_two_names_meet_and_none_is_the_hosts(names):
    names |= set(map(data_name, names))
    on_host = set(map(data_name, names))
    assert len(on_host) == len(names)
    assert not on_host & {"kube-root-ca.crt", "tenantry-token-1"}
    assert all(len(name) <= 253 for name in on_host)


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({}, None),
        ({"runtimeClassName": "raw"}, "runtimeClassName"),
        ({"resourceClaims": [{}]}, "resourceClaims"),
        ({"volumes": [{"name": "v", "nfs": {}}]}, "type nfs"),
        ({"volumes": [{"name": "v", "csi": {}}]}, "type csi"),
        (
            {"volumes": [{"name": "v", "projected": {"sources": [{"podCertificate": {}}]}}]},
            "podCertificate",
        ),
        ({"containers": [container(livenessProbe={"tcpSocket": {"host": "a"}})]}, "names a host"),
        (
            {"initContainers": [container(lifecycle={"preStop": {"httpGet": {"host": "a"}}})]},
            "names a host",
        ),
    ],
)
def test_what_a_pod_may_not_ask(spec, says):
    found = list(rules.refusals(own_pod(**spec)["spec"], CONFIG.policy))
    assert [says in refusal for refusal in found] == [True] * bool(says)


def test_a_pod_gets_what_the_administrator_imposes_and_no_unknown_field():
    imposed = {
        "nodeSelector": {"pool": "tenants"},
        "tolerations": [{"key": "tenants"}],
        "runtimeClassName": "gvisor",
    }
    original = own_pod(nodeSelector={"pool": "mine", "disk": "ssd"}, fromTheFuture=1, priority=9)
    before = copy.deepcopy(original)
    spec = host_pod(original, with_policy(pods=imposed))["spec"]
    assert spec.items() >= (imposed | {"nodeSelector": {"pool": "tenants", "disk": "ssd"}}).items()
    assert not spec.keys() & {"fromTheFuture", "priority"}
    assert original == before


def test_a_pods_volumes_name_the_tenants_things():
    sources = [
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt"}},
    ]
    original = own_pod(
        volumes=[
            {"name": "api", "projected": {"sources": sources}},
            {"name": "tmp", "ephemeral": {"a": 1}},
        ]
    )
    projected, ephemeral = host_pod(original, CONFIG)["spec"]["volumes"]
    [key] = token_requests(original)
    assert projected["projected"]["sources"] == [
        {"secret": {"name": "tenantry-token-uid-1", "items": [{"key": key, "path": "token"}]}},
        {"configMap": {"name": data_name("kube-root-ca.crt")}},
    ]
    assert ephemeral == {"name": "tmp", "persistentVolumeClaim": {"claimName": "web-tmp"}}


@pytest.mark.parametrize(
    ("given", "policy", "config"),
    [
        ({"dnsPolicy": "Default"}, "Default", None),
        (
            {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["a"]}},
            "None",
            {"nameservers": ["a"]},
        ),
        (
            {"dnsConfig": {"searches": ["corp"], "options": [{"name": "ndots", "value": "2"}]}},
            "None",
            {
                "nameservers": ["10.96.0.3"],
                "searches": [
                    "shop.svc.cluster.local",
                    "svc.cluster.local",
                    "cluster.local",
                    "corp",
                ],
                "options": [{"name": "ndots", "value": "2"}],
            },
        ),
    ],
)
def test_a_pods_resolver(given, policy, config):
    spec = host_pod(own_pod(**given), CONFIG)["spec"]
    assert (spec["dnsPolicy"], spec.get("dnsConfig")) == (policy, config)


@pytest.mark.parametrize(
    ("is_certified", "host"), [(True, "10.96.0.2"), (False, "kubernetes.default.svc")]
)
def test_a_pod_is_sent_to_the_api_by_what_its_certificate_names(is_certified, host):
    spec = host_pod(own_pod(), replace(CONFIG, is_api_address_certified=is_certified))["spec"]
    assert {"name": "KUBERNETES_SERVICE_HOST", "value": host} in spec["containers"][0]["env"]
    assert [alias["ip"] for alias in spec.get("hostAliases", [])] == ["10.96.0.2"] * (
        not is_certified
    )


def test_affinity_sees_only_the_tenant():
    term = {
        "labelSelector": {"matchLabels": {"hidden.example/a": "1"}},
        "namespaces": ["kube-system"],
        "namespaceSelector": {},
        "matchLabelKeys": ["a"],
    }
    spec = host_pod(own_pod(affinity={"podAntiAffinity": {REQUIRED: [term]}}), CONFIG)["spec"]
    assert spec["affinity"]["podAntiAffinity"][REQUIRED] == [
        {
            "labelSelector": {"matchLabels": {CONFIG.label("hidden.example/a"): "1"}},
            "namespaces": ["root-kube-system"],
            "namespaceSelector": {"matchLabels": {"tenantry.dev/tenant": "root"}},
        }
    ]


@pytest.mark.parametrize("field", ["containerStatuses", "ephemeralContainerStatuses"])
def test_the_kubelets_messages_name_the_tenants_pod(field):
    def waiting(message):
        return [{"name": "main", "state": {"waiting": {"message": message}}}]

    metadata = {"namespace": "root-shop", "uid": "uid-2"}
    hosts = {"metadata": metadata, "status": {field: waiting("web_root-shop(uid-2)")}}
    assert status.pod_status_patch(own_pod(), hosts) == {field: waiting("web_shop(uid-1)")}


def test_status_keeps_the_tenants_class_and_gates_and_hides_the_hosts_sidecar():
    gate = {"type": "example.com/ok", "status": "True"}
    tenants = own_pod(readinessGates=[{"conditionType": gate["type"]}])
    tenants["status"] = {
        "phase": "Pending",
        "qosClass": "BestEffort",
        "reason": "Old",
        "conditions": [gate],
    }
    hosts = {
        "phase": "Running",
        "qosClass": "Burstable",
        "conditions": [
            {"type": "Ready", "status": "False", "observedGeneration": 7},
            {**gate, "status": "False"},
        ],
        "containerStatuses": [{"name": "main"}, {"name": "injected"}],
    }
    patch = status.pod_status_patch(tenants, {"status": hosts})
    assert patch == {
        "phase": "Running",
        "reason": None,
        "conditions": [gate, {"type": "Ready", "status": "False"}],
        "containerStatuses": [{"name": "main"}],
    }
    assert status.gates_to_pass_down(tenants, {"status": hosts}) == [gate]
    tenants["status"] |= patch
    assert status.pod_status_patch(tenants, {"status": hosts}) == {}


@pytest.mark.parametrize(
    ("given", "allowed", "kind", "address"),
    [
        ({"clusterIP": "10.1.1.1", "clusterIPs": ["10.1.1.1"]}, [], "ClusterIP", None),
        ({"clusterIP": "None"}, [], "ClusterIP", "None"),
        (
            {"type": "NodePort", "ports": [{"port": 1, "nodePort": 30000}]},
            ["NodePort"],
            "NodePort",
            None,
        ),
        ({"type": "LoadBalancer", "loadBalancerIP": "192.0.2.1"}, ["NodePort"], "ClusterIP", None),
    ],
)
def test_the_host_chooses_a_services_addresses(given, allowed, kind, address):
    spec = services.host_service(service("a", **given), with_policy(serviceTypes=allowed))["spec"]
    assert (spec["type"], spec.get("clusterIP")) == (kind, address)
    assert spec.keys() <= {"type", "clusterIP", "ports", "selector"}
    assert "nodePort" not in spec["ports"][0]


def test_endpoints_may_name_own_pods_and_allowed_ranges():
    given = [{"addresses": [a], "nodeName": "a"} for a in ("10.0.0.1", "10.0.0.2", "192.0.2.7")]
    endpoints = thing("", "", "a", addressType="IPv4", endpoints=given)
    config = with_policy(endpointRanges=["192.0.2.0/24", "2001:db8::/32"])
    made, refused = endpointslices.host_endpoints(endpoints, config, {"10.0.0.1"})
    assert made["endpoints"] == [{"addresses": ["10.0.0.1"]}, {"addresses": ["192.0.2.7"]}]
    assert refused == ["10.0.0.2"]


@pytest.mark.parametrize(
    ("spec", "taken", "says"),
    [
        ({"rules": [{"host": "a.apps.example"}]}, ["b.apps.example"], None),
        ({"rules": [{"host": "a.apps.example"}]}, ["*.apps.example"], "in use"),
        ({"tls": [{"hosts": ["a.apps.example"]}]}, ["a.apps.example"], "in use"),
        ({"rules": [{"host": "evilapps.example"}]}, [], "is not in apps.example"),
        ({"rules": [{}]}, [], "must name a host"),
        ({"defaultBackend": {"service": {}}}, [], "no defaultBackend"),
    ],
)
def test_an_ingress_takes_only_hosts_that_are_free(spec, taken, says):
    config = with_policy(
        ingresses={"enabled": True, "className": "tenants", "domains": ["apps.example"]}
    )
    ingress = thing("", "", "a", spec={**spec, "ingressClassName": "internal"})
    if says:
        with pytest.raises(Refused, match=says):
            ingresses.host_ingress(ingress, config, taken)
    else:
        assert (
            ingresses.host_ingress(ingress, config, taken)["spec"]["ingressClassName"] == "tenants"
        )


def test_a_claim_needs_a_published_class_or_a_default():
    private = {"metadata": {"name": "private"}}
    default = {
        "metadata": {
            "name": "d",
            "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        }
    }
    translate.check_claim({}, [private, default])
    for spec, classes in (({}, [private]), ({"storageClassName": "private"}, [private, default])):
        with pytest.raises(Refused):
            translate.check_claim(spec, classes)


@pytest.mark.parametrize(
    ("text", "amount"),
    [("100m", "0.1"), ("2Gi", 2**31), ("1e3", 1000), ("1E", 10**18), (".5", "0.5"), (3, 3)],
)
def test_quantities(text, amount):
    assert parse_quantity(text) == Decimal(amount)


@given(st.integers(0, 2**50), st.sampled_from([1, 1000, 1024 * 1000]), st.booleans())
def test_an_amount_is_written_as_it_is_read(count, thousandths, is_bytes):
    amount = Decimal(count * thousandths) / 1000
    assert parse_quantity(format_quantity(amount, is_bytes=is_bytes)) == amount


def test_a_pod_needs_what_the_scheduler_counts():
    def needing(name, cpu, **fields):
        return container(name=name, resources={"requests": {"cpu": cpu}}, **fields)

    init = [needing("sidecar", "1", restartPolicy="Always"), needing("setup", "3")]
    obj = own_pod(initContainers=init, containers=[needing("a", "1"), needing("b", "500m")])
    assert Pods().usage(obj) == {"pods": 1, "count/pods": 1, "requests.cpu": 4}
    assert Pods().usage({**obj, "status": {"phase": "Succeeded"}}) == {"count/pods": 1}
    with pytest.raises(Refused, match="memory limit on sidecar"):
        rules.check_limits_are_set(obj["spec"], {"limits.memory": "1Gi"})


def test_what_is_being_written_counts_once_and_room_is_announced():
    freed, quota = [], {"requests.storage": "2Mi"}
    copies = Copies(on_room=lambda: freed.append(True), on_unused=None)
    a, b, c = (thing("", "", n, metadata={"uid": n}, spec=claim(n)["spec"]) for n in "abc")
    with copies.reserving(Claims().as_copy(a), quota):
        copies.note_created(Claims().as_copy(a))
        with copies.reserving(Claims().as_copy(b), quota), pytest.raises(Refused, match="2Mi"):
            copies.reserving(Claims().as_copy(c), quota).__enter__()
    assert freed == [True]
    with copies.reserving(Claims().as_copy(c), quota):
        pass


@pytest.mark.parametrize(
    ("granted", "grace", "is_needed"),
    [
        (None, None, True),
        (None, 30, True),
        (30, 1, True),
        (30, None, False),
        (30, 30, False),
        (0, 1, False),
    ],
)
def test_a_copy_is_deleted_again_only_to_shorten_its_grace(granted, grace, is_needed):
    deletion = {"deletionTimestamp": "2026-01-01T00:00:00Z", "deletionGracePeriodSeconds": granted}
    live = pod("web", metadata={} if granted is None else deletion)
    assert Pods().as_copy(live).is_hastened_by(grace) is is_needed
