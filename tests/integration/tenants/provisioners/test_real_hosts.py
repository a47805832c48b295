"""Hosts as clouds and distributions document them, stood in for by their objects. No pod runs."""

from dataclasses import replace

import pytest

from tenantry.api.workloads import Workloads
from tenantry.kube.durations import now
from tenantry.kube.problems import NeedsChange, NotYet
from tenantry.programs.ports import LOOPBACK
from tenantry.tenants.provisioners.native import dns
from tenantry.tenants.provisioners.native.host import egress
from tests.support.etcd_cluster import until
from tests.support.native import Native, plane_of
from tests.support.objects import cluster_version, crd
from tests.support.waiting import eventually
from tests.support.workloads import thing

DNS_PORTS = [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}]


def native_in(context, root, **spec):
    return Native(context, plane_of(root, cluster_version(**spec)))


async def every_pod(bare, native):
    """The specs of the control plane, its DNS, a restore and a rehearsal."""
    eventually(lambda: bare.get("serviceaccount", "default", native.plane.root))
    await native.make_a_pass()
    build, operations = await native.prepare(now()), native.provisioner.operations
    build = replace(build, layout=replace(build.layout, inner_url=f"https://{LOOPBACK}"))
    await dns.ensure_support(native.client, build, Workloads(), syncer_port=8443)
    for beginning in (operations.restore(build, None), operations.preflight(build)):
        with pytest.raises(NotYet):
            await beginning
    root = native.plane.root
    specs = [o["spec"]["template"]["spec"] for o in bare.list("sts,deployments,jobs", "-n", root)]
    specs += [p["spec"] for p in bare.list("pods", "-n", root) if "rehearsal" in str(p["metadata"])]
    assert len(specs) == 6
    return specs


@pytest.fixture
def resolver(tmp_path, monkeypatch):
    def use(address):
        text = f"search a.svc.cluster.local svc.cluster.local\nnameserver {address}\n"
        (tmp_path / "resolv.conf").write_text(text)
        monkeypatch.setattr(egress, "RESOLV_CONF", tmp_path / "resolv.conf")

    return use


async def test_a_resolver_on_the_node_is_allowed_on_its_port_alone(
    bare, context, namespace, resolver
):
    resolver("169.254.20.10")
    await native_in(context, namespace).prepare(now())
    rules = bare.get("networkpolicy", "default", namespace)["spec"]["egress"]
    assert rules[1:] == [{"to": [{"ipBlock": {"cidr": "169.254.20.10/32"}}], "ports": DNS_PORTS}]


async def test_a_resolver_behind_a_service_is_allowed_by_its_pods_and_their_port(
    bare, context, namespace, resolver
):
    """As on OpenShift."""
    port = {"name": "dns", "protocol": "UDP", "port": 53, "targetPort": "dns"}
    ports = [port, {"name": "metrics", "port": 9154}]
    labels = {"kubernetes.io/service-name": "dns-default"}
    bare.apply(
        thing(
            "v1", "Service", "dns-default", namespace, spec={"selector": {"a": "b"}, "ports": ports}
        ),
        thing(
            *("discovery.k8s.io/v1", "EndpointSlice", "dns", namespace, {"labels": labels}),
            addressType="IPv4",
            endpoints=[],
            ports=[{"name": "dns", "protocol": "UDP", "port": 5353}, ports[1]],
        ),
    )
    resolver(bare.get("service", "dns-default", namespace)["spec"]["clusterIP"])
    await native_in(context, namespace).prepare(now())
    [*_, rule] = bare.get("networkpolicy", "default", namespace)["spec"]["egress"]
    peer = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "podSelector": {"matchLabels": {"a": "b"}},
    }
    assert rule == {"to": [peer], "ports": [{"protocol": "UDP", "port": 5353}]}


async def test_every_port_is_a_number_and_the_issuer_gets_its_rule(bare, context, namespace):
    oidc = {"issuerURL": "https://10.1.2.3:5556/dex", "clientID": "a"}
    await every_pod(bare, native_in(context, namespace, oidc=oidc))
    policies = {p["metadata"]["name"]: p["spec"] for p in bare.list("netpol", "-n", namespace)}
    rules = [r for p in policies.values() for way in ("ingress", "egress") for r in p.get(way, [])]
    ports = {port["port"] for rule in rules for port in rule.get("ports", [])}
    assert ports == {53, 1053, 2379, 2380, 5556, 6443, 8443}
    [to_issuer] = policies["apiserver-issuer"]["egress"]
    assert to_issuer["to"] == [{"ipBlock": {"cidr": "10.1.2.3/32"}}]


async def test_pods_run_as_the_user_that_the_host_gives_their_namespace(bare, context, namespace):
    kind, group = "SecurityContextConstraints", "security.openshift.io"
    bare.apply(crd(kind, group))
    await until(lambda: context.discovery.resolve(f"{group}/v1", kind))
    native = native_in(context, namespace)
    with pytest.raises(NotYet, match="range of users"):
        await native.prepare(now())
    ranges = {"uid-range": "1000650000/10000", "supplemental-groups": "1000660000-1000669999"}
    bare("annotate", "ns", namespace, *(f"openshift.io/sa.scc.{k}={v}" for k, v in ranges.items()))
    for spec in await every_pod(bare, native):
        security = spec["securityContext"]
        assert (security["runAsUser"], security["fsGroup"]) == (1000650000, 1000660000)


async def test_every_pod_gets_a_copy_of_the_pull_secret_that_follows_it(bare, context, namespace):
    def login(password):
        text = {".dockerconfigjson": f'{{"auths": {{"a.example": {{"auth": "{password}"}}}}}}'}
        kind = "kubernetes.io/dockerconfigjson"
        bare.apply(thing("v1", "Secret", namespace, type=kind, stringData=text))

    async def copy_has(password):
        await native.prepare(now())
        return password in str(bare.secret(f"pull-{namespace}", namespace))

    native = native_in(context, namespace, imagePullSecrets=[{"name": namespace}])
    bare("create", "secret", "generic", namespace, "--from-literal=key=of-another-type")
    with pytest.raises(NeedsChange, match=f"no Secret default/{namespace} of the type"):
        await native.prepare(now())
    bare("delete", "secret", namespace)

    native.plane = replace(native.plane, has_run=True)
    login("first")
    await until(lambda: _has_no_warning(native))
    for spec in await every_pod(bare, native):
        [reference] = spec["imagePullSecrets"]
        assert "first" in str(bare.secret(reference["name"], namespace))
    login("second")
    await until(lambda: copy_has("second"))

    bare("delete", "secret", namespace)
    await until(lambda: _has_warning(native, "PullSecretMissing"))
    assert await copy_has("second")


async def _has_no_warning(native):
    return not (await native.prepare(now())).layout.warnings


async def _has_warning(native, name):
    return name in (await native.prepare(now())).layout.warnings


async def test_an_image_without_etcdutl_shows_before_a_restore(bare, context, namespace):
    native = native_in(context, namespace, images={"etcd": "own.example/etcd:3.6.4"})
    native.plane = replace(native.plane, has_run=True)
    restorer = native.provisioner.operations.restorer
    eventually(lambda: bare.get("serviceaccount", "default", namespace))
    await restorer.try_tool(await native.prepare(now()))
    [trial] = bare.list("pods", "-n", namespace)
    assert await _has_no_warning(native)

    message = 'exec: "etcdutl": executable file not found in $PATH'
    state = {"terminated": {"exitCode": 128, "reason": "StartError", "message": message}}
    status = {"status": {"containerStatuses": [{"name": "check", "state": state}]}}
    bare.patch("pod", trial["metadata"]["name"], status, "-n", namespace, "--subresource=status")
    for _ in range(2):
        await restorer.try_tool(await native.prepare(now()))
    assert await _has_warning(native, "CannotRestore")
    assert not bare.list("pods", "-n", namespace)
