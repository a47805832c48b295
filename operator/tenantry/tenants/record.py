"""What a tenant is built from. It goes into the status before anything is built."""

from datetime import timedelta

from tenantry.kube.client import Client
from tenantry.kube.durations import now, timestamp
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NotYet
from tenantry.kube.subject import Subject
from tenantry.tenants import adoption, manifests
from tenantry.tenants.api import ClusterVersionSpec, VirtualClusterSpec
from tenantry.tenants.names import CLUSTER_VERSIONS, Phase
from tenantry.tenants.provisioners.protocol import ControlPlane
from tenantry.tenants.status import has_run

# These are read from the ClusterVersion as it is now, and are no part of a control plane.
_FOLLOWED = ("workloads",)


async def named_version(client: Client, tenant: Object) -> Object:
    name = tenant["spec"]["clusterVersionName"]
    if (version := await client.get(CLUSTER_VERSIONS, Key("", name))) is None:
        raise NotYet("ClusterVersionNotFound", f"ClusterVersion {name} does not exist")
    spec = dig(version, "spec", default={})
    return {"name": name, "spec": {field: v for field, v in spec.items() if field not in _FOLLOWED}}


async def record_version(
    client: Client, tenant: Subject, version: Object, provisioner: str
) -> None:
    root, exists = await adoption.find_root(client, tenant.obj)
    is_upstreams = exists and "provisioner" not in tenant.status
    running = await adoption.running_spec(client, root, version["spec"]) if is_upstreams else None
    await tenant.update_status(
        phase=Phase.RUNNING if running else Phase.PENDING,
        clusterNamespace=root,
        provisioner=provisioner,
        adopted=True if running else None,
        clusterVersion={
            **version,
            "spec": running or version["spec"],
            "recordedAt": timestamp(now()),
        },
    )


def control_plane_of(tenant: Subject) -> ControlPlane:
    spec, status = VirtualClusterSpec.model_validate(tenant.obj["spec"]), tenant.status
    # Upstream's certificate has the tenant's name, which an old kubeconfig may rely on.
    more = (manifests.external_domain(tenant.obj), status.get("adopted") and tenant.key.name)
    return ControlPlane(
        root=status["clusterNamespace"],
        version=ClusterVersionSpec.model_validate(status["clusterVersion"]["spec"]),
        cluster_domain=spec.cluster_domain,
        service_cidr=spec.service_cidr or status.get("serviceCidr"),
        leaf_lifetime=timedelta(days=spec.pki_expire_days),
        extra_sans=(*spec.extra_sans, *filter(None, more)),
        has_run=has_run(tenant.obj),
        url=status.get("endpoint"),
    )
