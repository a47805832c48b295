"""A provisioner in the test's process meets what an earlier operator has left. No pod runs."""

import asyncio
from dataclasses import replace
from datetime import timedelta

from tenantry.kube import kinds
from tenantry.kube.durations import now, timestamp
from tenantry.kube.objects import Key
from tenantry.tenants.provisioners.local.provisioner import LocalProvisioner
from tenantry.tenants.provisioners.native import manifests
from tenantry.tenants.provisioners.operations import DesiredPlane
from tests.support.etcd_cluster import until
from tests.support.native import Native, plane_of
from tests.support.objects import cluster_version
from tests.support.upstream import sample


def uids(pods):
    return {name: pod["metadata"]["uid"] for name, pod in pods.items()}


async def test_a_snapshot_and_a_pass_that_come_together_share_one_local_plane(context):
    provisioner = LocalProvisioner(context, lambda root: None)
    plane = plane_of("both", cluster_version())
    layout, _ = await asyncio.gather(
        provisioner.reserve(plane, None),
        provisioner.operations.etcd_url(plane.root),
        return_exceptions=True,
    )
    assert [task.get_name() for task in asyncio.all_tasks()].count("supervisor of both") == 1
    await provisioner.operations.preflight(
        DesiredPlane(plane=plane, layout=layout, secrets={}, owned=None)
    )


async def test_members_from_before_admission_get_it_with_no_restart(
    context, namespace, monkeypatch
):
    def as_first_released(*args, render=manifests._workloads):
        rendered = render(*args)
        for stateful_set in (m for m in rendered if m["kind"] == "StatefulSet"):
            del stateful_set["spec"]["updateStrategy"]
            [container] = stateful_set["spec"]["template"]["spec"]["containers"]
            container["env"] = container["env"][:1]
            container["args"] = [a for a in container["args"] if "--initial-cluster-state" not in a]
        return rendered

    native = Native(
        context, replace(plane_of(namespace, cluster_version(replicas=3)), has_run=True)
    )
    with monkeypatch.context() as patch:
        patch.setattr(manifests, "_workloads", as_first_released)
        await manifests.ensure_workloads(context.client, await native.prepare(now()))
    before = await native.pods(9)

    async def has_settled():
        await native.make_a_pass()
        etcd = await context.client.get(kinds.STATEFUL_SETS, Key(namespace, "etcd"))
        return etcd["status"]["observedGeneration"] == etcd["metadata"]["generation"] > 1

    await until(has_settled)
    await native.make_a_pass()
    await context.client.delete_object(kinds.PODS, before["etcd-1"])
    [etcd] = (await native.successor_of(before["etcd-1"]))["spec"]["containers"]
    assert "--initial-cluster-state=$(CLUSTER_STATE)" in etcd["args"]
    after = uids(await native.pods(9))
    assert [name for name, uid in uids(before).items() if after[name] != uid] == ["etcd-1"]

    # New certificates must still reach every member.
    native.plane = replace(native.plane, leaf_lifetime=timedelta(days=30))
    await native.make_a_pass()
    await native.successor_of(before["etcd-2"])


async def test_a_bundles_controller_manager_is_restarted_before_its_certificate_ends(
    context, namespace, upstream_data
):
    native = Native(context, plane_of(namespace, sample(upstream_data)))
    await native.prepare(now() - timedelta(days=70))
    await native.make_a_pass()
    pod = (await native.pods(3))["controller-manager-0"]

    async def is_kept_if_started(days_ago):
        state = {"running": {"startedAt": timestamp(now() - timedelta(days=days_ago))}}
        status = {"containerStatuses": [{"name": "controller-manager", "state": state}]}
        await context.client.patch(
            kinds.PODS, Key.of(pod), {"status": status}, subresource="status"
        )
        await native.make_a_pass()
        return uids(await native.pods(3))["controller-manager-0"] == pod["metadata"]["uid"]

    assert await is_kept_if_started(days_ago=69)
    assert not await is_kept_if_started(days_ago=71)
