"""Real programs on hosts with IPv6: their ranges are found, and a control plane's pods start."""

import asyncio
import os
import subprocess
from contextlib import ExitStack

import pytest

from tenantry.controlplane.credentials import plan_credentials
from tenantry.controlplane.service_range import service_range
from tenantry.kube.durations import now
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.connection import from_inline
from tenantry.programs import packages
from tenantry.programs.files import write_private
from tenantry.tenants.provisioners import Layout
from tenantry.tenants.provisioners.native.short_form import ShortForm
from tests.support.kubectl import Kubectl
from tests.support.native import plane_of
from tests.support.objects import cluster_version
from tests.support.waiting import eventually

pytestmark = pytest.mark.long
V4, V6 = "10.96.0.0/16", "fd00:96::/112"
ENV = {"PATH": os.environ["PATH"]}
POD_V4, POD_V6 = "10.244.0.2", "fd00:244::2"
# As a CNI leaves a pod. The link leads nowhere.
POD_NETWORK = f"""
ip link set lo up && ip link add eth0 type veth peer name other
ip link set other up && ip link set eth0 up
ip address add {POD_V4}/24 dev eth0 && ip route add default via 10.244.0.1
ip address add {POD_V6}/64 dev eth0 nodad && ip -6 route add default via fd00:244::1
echo ready && exec cat
"""


@pytest.mark.parametrize(
    ("release", "ranges"), [("v1.32.3", f"{V6},{V4}"), ("v1.32.3", V6), ("v1.34.3", f"{V4},{V6}")]
)
def test_a_hosts_ranges_are_found_in_their_order(host, release, ranges):
    flags = {"apiServer": {"service-cluster-ip-range": ranges}}
    host.apply(cluster_version("families", kubernetesVersion=release, extraFlags=flags))
    cluster = host.create_tenant("families", clusterVersionName="families")

    async def ask():
        async with Client(from_inline(cluster.kubeconfig.read_bytes(), source="it")) as client:
            return await service_range(client, "default")

    assert asyncio.run(ask()) == ranges


@pytest.mark.parametrize(("ranges", "advertised"), [(f"{V6},{V4}", POD_V6), (f"{V4},{V6}", POD_V4)])
def test_etcd_and_the_api_server_start_with_a_pods_flags(tmp_path, ranges, advertised):
    server = packages.kubernetes_server(packages.KUBERNETES_VERSION)
    for package in (server, packages.ETCD, packages.KUBECTL):
        asyncio.run(packages.install(package))
    plane, url = plane_of("root", cluster_version()), f"https://[{POD_V6}]:6443"
    layout = Layout(
        url=url,
        inner_url=url,
        api_hosts=(POD_V6,),
        etcd_hosts=("127.0.0.1", POD_V6),
        service_cidr=ranges,
    )
    credentials = plan_credentials(plane, layout, {}, now=now())
    for name, data in credentials.secrets.items():
        for key, content in data.items():
            write_private(tmp_path / "pki" / name / key, content)
    write_private(tmp_path / "kubeconfig", credentials.admin_kubeconfig(name="it", server=url))
    in_the_pod = {
        "/etc/kubernetes": str(tmp_path),
        "/var/lib/etcd": str(tmp_path),
        "$(POD_NAME)": "etcd-0",
        "etcd-client:": f"[{POD_V6}]:",
    }

    with ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.kill)
            return process

        isolated = ("unshare", "--map-root-user", "--net", "sh", "-ec", POD_NETWORK)
        pod = start(*isolated, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert pod.stdout.readline() == b"ready\n"
        enter = ("nsenter", f"--target={pod.pid}", "--user", "--preserve-credentials", "--net")
        manifests = ShortForm(plane.version).workloads(plane, layout, credentials.secrets)
        for manifest, package in zip(manifests, (packages.ETCD, server), strict=False):
            [container] = manifest["spec"]["template"]["spec"]["containers"]
            arguments = container["args"]
            for theirs, ours in in_the_pod.items():
                arguments = [argument.replace(theirs, ours) for argument in arguments]
            program = start(*enter, package.bin / container["command"][0], *arguments, env=ENV)

        kubectl = Kubectl(tmp_path / "kubeconfig", enter)
        endpoints = eventually(lambda: program.poll() or kubectl.get("endpoints", "kubernetes"))
        assert program.poll() is None
        assert endpoints["subsets"][0]["addresses"] == [{"ip": advertised}]
        kubectl("create", "service", "clusterip", "web", "--tcp=80")
        kubectl.patch("service", "web", {"spec": {"ipFamilyPolicy": "RequireDualStack"}})
        assert len(kubectl.get("service", "web")["spec"]["clusterIPs"]) == 2
