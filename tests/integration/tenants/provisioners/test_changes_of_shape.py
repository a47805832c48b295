"""What an upgrade does to volumes, Services and routes. No pod runs; tests/e2e runs them."""

from dataclasses import replace

import pytest

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.api.notes import Growth, Stage
from tenantry.kube.durations import now
from tenantry.kube.problems import NeedsChange, NotYet
from tests.support import traefik
from tests.support.etcd_cluster import until
from tests.support.native import Native, plane_of
from tests.support.objects import cluster_version
from tests.support.waiting import eventually
from tests.support.workloads import thing

ROUTE = {"domain": "tenants.example"}
GATEWAY = {"expose": "Gateway", "gateway": ROUTE | {"name": "shared", "namespace": "edge"}}


def spec_of(**spec):
    return ClusterVersionSpec.model_validate(cluster_version(**spec)["spec"])


async def running(context, root, **spec):
    native = Native(context, replace(plane_of(root, cluster_version(**spec)), has_run=True))
    await native.make_a_pass()
    native.plane = replace(native.plane, url=(await native.prepare(now())).layout.url)
    return native


async def check(native, **spec):
    await native.provisioner.operations.check_change(await native.prepare(now()), spec_of(**spec))


async def begin(native, **spec):
    await check(native, **spec)
    await native.provisioner.operations.begin_change(await native.prepare(now()), spec_of(**spec))
    native.plane = replace(native.plane, version=spec_of(**spec), is_upgrading=True)


def bind_claim(bare, root):
    eventually(lambda: bare.get("pvc", "data-etcd-0", root))
    volume = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "4Gi"},
        "storageClassName": root,
        "claimRef": {"namespace": root, "name": "data-etcd-0"},
        "hostPath": {"path": "/nowhere"},
    }
    bare.apply(thing("v1", "PersistentVolume", root, "", spec=volume))
    eventually(lambda: bare.get("pvc", "data-etcd-0", root)["status"]["phase"] == "Bound")


@pytest.mark.long
async def test_a_volume_grows_under_its_pod_if_its_class_allows_that(bare, context, namespace):
    def storage(size, storage_class=namespace):
        return {"storage": {"size": size, "storageClassName": storage_class}}

    bare.apply(thing("storage.k8s.io/v1", "StorageClass", namespace, "", provisioner="none"))
    native = await running(context, namespace, **storage("4Gi"))
    bind_claim(bare, namespace)
    before = (await native.pods(3))["etcd-0"]["metadata"]["uid"]
    for refused, says in (
        (storage("8Gi"), "cannot grow to 8Gi: .* must support resize"),
        (storage("2Gi"), "a volume of 4Gi cannot shrink"),
        (storage("4Gi", "other"), f"must be {namespace}, since a volume cannot move"),
    ):
        with pytest.raises(NeedsChange, match=says):
            await check(native, **refused)
    await check(native, **storage("4096Mi"))

    bare.patch("storageclass", namespace, {"allowVolumeExpansion": True})

    async def is_accepted():
        try:
            await begin(native, **storage("8Gi"))
        except NeedsChange:
            return False
        return True

    async def has_grown():
        await native.make_a_pass()
        return "8Gi" in str(bare.get("pvc", "data-etcd-0", namespace)["spec"])

    await until(is_accepted)
    await until(has_grown)
    etcd = bare.get("statefulset", "etcd", namespace)
    assert "8Gi" in str(etcd["spec"]["volumeClaimTemplates"])
    eventually(lambda: etcd["metadata"]["uid"] in str(bare.get("pod", "etcd-0", namespace)))
    assert bare.get("pod", "etcd-0", namespace)["metadata"]["uid"] == before
    await check(native, **storage("4Gi"))  # The volume has not followed, so it can be taken back.
    bare("delete", "--wait=false", f"storageclass/{namespace}", f"pv/{namespace}")


async def test_three_replicas_begin_with_etcd_alone_and_can_be_taken_back_only_so_far(
    bare, context, namespace
):
    native = await running(context, namespace)
    await begin(native, replicas=3)
    await native.make_a_pass()
    sets = {s["metadata"]["name"]: s for s in bare.list("statefulsets", "-n", namespace)}
    assert [s["spec"]["replicas"] for s in sets.values()] == [1, 1, 1]
    assert sets["apiserver"]["metadata"]["generation"] == 1
    assert "$(POD_NAME).etcd" in str(sets["etcd"])
    assert bare.get("service", "etcd-client", namespace)
    await check(native, replicas=1)

    owned = (await native.prepare(now())).owned
    owned.inventory.notes.etcd_growth = Growth(stage=Stage.JOINING)
    await owned.save()
    with pytest.raises(NeedsChange, match="cannot go from 3 to 1"):
        await check(native, replicas=1)


async def test_every_way_of_exposing_follows_every_other(bare, context, namespace):
    async def move(kind, **spec):
        await begin(native, expose=kind, **spec)
        url = (await native.prepare(now())).layout.url
        service = bare.get("service", "apiserver-svc", namespace)["spec"]
        assert f"https://{service['clusterIP']}:6443" == inner
        native.plane = replace(native.plane, url=url or native.plane.url, is_upgrading=not url)
        assert (await native.prepare(now())).layout.url == url
        return service["type"], url

    native = await running(context, namespace)
    inner, name = native.plane.url, f"https://{namespace}.tenants.example:443"
    for _ in range(2):
        assert await move("NodePort") == ("NodePort", "")
        assert await move("Ingress", ingress=ROUTE) == ("ClusterIP", name)
        assert bare.get("ingress", "apiserver", namespace)
        assert await move("NodePort") == ("NodePort", "")
        assert not bare.get("ingress", "apiserver", namespace)
        assert await move("LoadBalancer") == ("LoadBalancer", "")
        native.plane = replace(native.plane, url="https://192.0.2.7:6443")
        assert await move("ClusterIP") == ("ClusterIP", inner)


async def test_a_route_that_the_gateway_refuses_gives_no_address_and_says_why(
    bare, context, namespace
):
    native = Native(context, plane_of(namespace, cluster_version(**GATEWAY)))
    with pytest.raises(NeedsChange, match="TLSRoute, which the host does not serve"):
        await native.provisioner.prepare(native.plane.version)
    bare.apply(traefik.gateway_crd("TLSRoute"))
    await until(lambda: context.discovery.resolve(f"{traefik.GROUP}/v1", "TLSRoute"))

    async def layout_once(accepted):
        condition = {"type": "Accepted", "status": accepted, "reason": "NotAllowedByListeners"}
        status = {"status": {"parents": [{"conditions": [condition]}]}}
        bare.patch("tlsroute", "apiserver", status, "-n", namespace, "--subresource=status")
        return (await native.prepare(now())).layout

    assert (await native.prepare(now())).layout.url == ""
    assert (await layout_once("False")).url == ""
    native.plane = replace(native.plane, url=(await layout_once("True")).url)
    assert native.plane.url == f"https://{namespace}.tenants.example:443"
    refused = await layout_once("False")
    assert refused.url == native.plane.url
    assert refused.warnings["NotExposed"].endswith("NotAllowedByListeners")


async def test_an_ingress_of_a_class_that_the_host_lacks_is_reported(bare, context, namespace):
    version = cluster_version(expose="Ingress", ingress=ROUTE | {"className": namespace})
    native = Native(context, plane_of(namespace, version))
    assert "no IngressClass" in (await native.prepare(now())).layout.warnings["NotExposed"]
    spec = {"controller": "example.com/any"}
    bare.apply(thing("networking.k8s.io/v1", "IngressClass", namespace, "", spec=spec))
    assert not (await native.prepare(now())).layout.warnings
    bare("delete", "ingressclass", namespace)


async def test_the_rehearsal_of_three_replicas_needs_no_secret_that_one_lacks(
    bare, context, namespace
):
    build = await (native := await running(context, namespace)).prepare(now())
    eventually(lambda: bare.get("serviceaccount", "default", namespace))
    trial = replace(build, plane=replace(build.plane, version=spec_of(replicas=3)))
    with pytest.raises(NotYet):
        await native.provisioner.operations.preflight(trial)
    [pod] = (p for p in bare.list("pods", "-n", namespace) if "rehearsal" in p["metadata"]["name"])
    assert "secretKeyRef" not in str(pod["spec"])
