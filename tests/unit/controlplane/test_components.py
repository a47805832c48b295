"""Which programs a control plane has and how they are set up, under either provisioner."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.controlplane.credentials import plan_credentials
from tenantry.pki.certificates import KeyPair, is_signed_by
from tenantry.pki.kubeconfig import client_of
from tenantry.tenants.provisioners import ControlPlane
from tenantry.tenants.provisioners.local.loopback import LoopbackPlane
from tenantry.tenants.provisioners.native.network import policies
from tenantry.tenants.provisioners.native.short_form import ShortForm


async def built(folder, **spec):
    version = ClusterVersionSpec(**{"kubernetesVersion": "v1.34.3", **spec})
    plane, processes = (
        ControlPlane(root="root", version=version),
        LoopbackPlane(folder, is_tenant=True),
    )
    layout = await processes.reserve(plane)
    if version.has_tunnel:
        layout = replace(layout, tunnel_address="192.0.2.1:8132", helper_image="operator:1")
    secrets = plan_credentials(plane, layout, {}, now=datetime.now(UTC)).secrets
    manifests = ShortForm(version).workloads(plane, layout, secrets)
    manifests += policies(plane, "operator", []) + ShortForm(version).services(plane)
    named = {(m["kind"], m["metadata"]["name"]): m["spec"] for m in manifests}
    return secrets, processes._programs(plane, layout, secrets, {}), named


async def test_a_scheduler_gets_credentials_a_process_and_a_pod(tmp_path):
    secrets, programs, specs = await built(tmp_path, nodes={})
    user = client_of(secrets["scheduler-kubeconfig"]["scheduler-kubeconfig"])
    assert user.certificate.subject.rfc4514_string() == "CN=system:kube-scheduler"
    assert programs[-1].name == "kube-scheduler"
    assert (tmp_path / "pki/scheduler-kubeconfig/scheduler-kubeconfig").exists()
    assert ("NetworkPolicy", "scheduler") in specs
    [container] = specs["StatefulSet", "scheduler"]["template"]["spec"]["containers"]
    assert container["image"] == "registry.k8s.io/kube-scheduler:v1.34.3"
    assert container["readinessProbe"]["httpGet"]["port"] == 10259


async def test_without_nodes_there_is_no_trace_of_either(tmp_path):
    secrets, programs, specs = await built(tmp_path)
    everything = repr([sorted(secrets), [program.argv for program in programs], specs])
    assert not [word for word in ("scheduler", "tunnel", "bootstrap") if word in everything]


async def test_the_tunnel_s_server_gets_only_its_own_files(tmp_path):
    _, _, specs = await built(tmp_path, nodes={})
    pod = specs["StatefulSet", "apiserver"]["template"]["spec"]
    mounted = {mount["name"] for mount in pod["containers"][1]["volumeMounts"]}
    volumes = [v["projected"] for v in pod["volumes"] if v["name"] in mounted and "projected" in v]
    names = {source["secret"]["name"] for volume in volumes for source in volume["sources"]}
    assert names == {"apiserver-ca", "trust-bundle", "tunnel-client"}
    assert [port["port"] for port in specs["Service", "apiserver-svc"]["ports"]] == [6443, 8132]


async def test_with_the_tunnel_off_its_port_is_closed_and_nothing_waits_for_it(tmp_path):
    _, _, specs = await built(tmp_path, nodes={"tunnel": False})
    assert not [word for word in ("tunnel", "egress-selector", "8132") if word in repr(specs)]


async def test_kubelets_can_verify_the_api_server_with_the_one_ca_that_kubeadm_gives_them(tmp_path):
    secrets, _, _ = await built(tmp_path, nodes={})
    client, ca = (KeyPair.from_data(secrets[n]) for n in ("apiserver-kubelet-client", "root-ca"))
    assert is_signed_by(client.certificate, ca.certificate)


@pytest.mark.parametrize(
    ("release", "given", "gates"),
    [
        ("v1.34.3", {}, ["WatchList=false"]),
        ("v1.32.0", {"--feature-gates": "A=true,B=false"}, ["WatchList=false,A=true,B=false"]),
        ("v1.26.0", {}, []),
    ],
)
async def test_local_turns_streamed_lists_off_beside_the_users_gates(
    tmp_path, release, given, gates
):
    flags = {"apiServer": given}
    _, programs, specs = await built(tmp_path, kubernetesVersion=release, extraFlags=flags)
    [server] = (program for program in programs if program.name == "kube-apiserver")
    prefix = "--feature-gates="
    assert [word.removeprefix(prefix) for word in server.argv if word.startswith(prefix)] == gates
    assert "WatchList" not in repr(specs)


def container_of(specs, name):
    return specs["StatefulSet", name]["template"]["spec"]["containers"][0]


THRIFTY, ONE_THREAD = {"GOGC": "25"}, {"GOGC": "50", "GOMAXPROCS": "1"}


@pytest.mark.parametrize(
    ("spec", "wanted"),
    [
        ({}, [ONE_THREAD, THRIFTY, ONE_THREAD]),
        ({"replicas": 3}, [{"GOGC": "50"}, THRIFTY, ONE_THREAD]),
        ({"resources": {"apiServer": {"requests": {"cpu": 1}}}}, [ONE_THREAD, {}, ONE_THREAD]),
        ({"resources": {"etcd": {"limits": {"cpu": "1500m"}}}}, [{}, THRIFTY, ONE_THREAD]),
        (
            {"resources": {"etcd": {"requests": {"cpu": "999m"}, "limits": {"cpu": 4}}}},
            [ONE_THREAD, THRIFTY, ONE_THREAD],
        ),
        ({"resources": {"etcd": {"requests": {"cpu": "lots"}}}}, [ONE_THREAD, THRIFTY, ONE_THREAD]),
    ],
)
async def test_go_is_tuned_for_idling_unless_a_program_has_a_whole_core(tmp_path, spec, wanted):
    _, programs, specs = await built(tmp_path, **spec)
    pods = [container_of(specs, name) for name in ("etcd", "apiserver", "controller-manager")]
    settings = [{v["name"]: v["value"] for v in pod["env"] if "value" in v} for pod in pods]
    assert settings == [program.env for program in programs] == wanted


@pytest.mark.parametrize(
    ("given", "heartbeat", "timeout"),
    [
        ({}, 100, 500),
        ({"election-timeout": 200}, 40, 200),
        ({"--election-timeout": "5000"}, 100, 5000),
        ({"heartbeat-interval": "250"}, 250, 1250),
        ({"heartbeat-interval": 20, "election-timeout": 300}, 20, 300),
    ],
)
async def test_a_lone_etcd_s_timing_fits_whichever_flag_is_given(
    tmp_path, given, heartbeat, timeout
):
    _, _, specs = await built(tmp_path, extraFlags={"etcd": given})
    wanted = {f"--heartbeat-interval={heartbeat}", f"--election-timeout={timeout}"}
    assert wanted <= set(container_of(specs, "etcd")["args"])


@pytest.mark.parametrize(("replicas", "often"), [(1, set()), (3, {"etcd", "apiserver"})])
async def test_only_pods_that_others_stand_in_for_are_probed_often(tmp_path, replicas, often):
    _, _, specs = await built(tmp_path, replicas=replicas)
    for name in ("etcd", "apiserver", "controller-manager"):
        container = container_of(specs, name)
        assert (container["readinessProbe"]["periodSeconds"] == 1) == (name in often)
        assert container.get("startupProbe", container["readinessProbe"])["periodSeconds"] == 1
