"""Which of the administrators' ClusterVersions a TenantryControlPlane gets."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from tenantry.api.controlplane import ControlPlaneSpec, VersionSelector
from tenantry.api.virtualcluster import RecordedVersion, VirtualCluster
from tenantry.kube.conditions import first_few
from tenantry.kube.objects import Key, Object, dig, digest, is_deleting
from tenantry.kube.problems import NeedsChange
from tenantry.kube.selectors import selects

CHOSEN_FOR = "tenantry.dev/chosen-for"
"""On the VirtualCluster: a hash of the request for which its ClusterVersion was chosen."""


@dataclass(frozen=True)
class Choice:
    name: str
    request: str
    is_edited: bool = False
    """The tenant runs that ClusterVersion as it was before it offered this version."""


def release(text: str | None) -> str:
    """With a `v`, and without the suffix that a build may report."""
    found = re.match(r"v?(\d+\.\d+\.\d+)", text or "")
    return f"v{found[1]}" if found else ""


def choose(
    spec: ControlPlaneSpec, versions: Collection[Object], tenant: VirtualCluster | None
) -> Choice:
    """Only a change to `spec` moves a tenant that runs the version, never one to `versions`."""
    wanted, selector = release(spec.version), spec.cluster_version_selector or VersionSelector()
    request = digest([wanted, spec.cluster_version_name, selector.match_labels])
    labels = {Key.of(v).name: dig(v, "metadata", "labels", default={}) for v in versions}
    offering = {Key.of(version).name for version in versions if _offered(version) == wanted}
    asked = tenant.spec.cluster_version_name if tenant else ""
    running = tenant.status.cluster_version if tenant and tenant.status.has_run else None
    running = running or RecordedVersion()
    runs_it = release(running.spec.get("kubernetesVersion")) == wanted
    if tenant and runs_it:
        if asked == running.name and tenant.metadata.annotations.get(CHOSEN_FOR) == request:
            return Choice(asked, request)
        offering.add(running.name)
    fitting = sorted(
        name
        for name in offering
        if spec.cluster_version_name in (None, name)
        and selects(selector.wire(), labels.get(name, {}))
    )
    only = fitting[0] if len(fitting) == 1 else None
    for name in (asked, running.name, only):
        if name and name in fitting:
            return Choice(name, request, is_edited=name == running.name and not runs_it)
    raise _no_choice(wanted, fitting, sorted(offering), versions)


def _offered(version: Object) -> str:
    is_usable = dig(version, "spec", "nodes") is not None and not is_deleting(version)
    return release(dig(version, "spec", "kubernetesVersion")) if is_usable else ""


def _no_choice(
    wanted: str, fitting: list[str], offering: list[str], versions: Collection[Object]
) -> NeedsChange:
    fields = "spec.clusterVersionSelector or spec.clusterVersionName"
    if fitting:
        message = (
            f"the ClusterVersions {first_few(fitting)} all offer {wanted}; choose with {fields}"
        )
        return NeedsChange("AmbiguousVersion", message)
    if offering:
        message = f"{fields} rules out all that offer {wanted}: {first_few(offering)}"
    else:
        others = first_few(sorted(set(filter(None, map(_offered, versions))))) or "none"
        message = f"no ClusterVersion with spec.nodes offers {wanted}; on offer: {others}"
    return NeedsChange("VersionNotOffered", message)
