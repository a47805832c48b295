"""What upstream's release file would provide. Where it has, nothing is overwritten."""

from dataclasses import dataclass

from tenantry.apply.ownership import OWNER_LABEL
from tenantry.kube import kinds
from tenantry.kube.client import Client
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.packaged import packaged_file
from tenantry.kubevirt import names
from tenantry.kubevirt.install import Install
from tenantry.manager.initializer import DIGEST, CRDWaiter, Installer
from tenantry.render.jinja import Templates

PART = "prerequisites"
PRIORITY_CLASS = "kubevirt-cluster-critical"
KINDS = {resource.kind: resource for resource in (kinds.PRIORITY_CLASSES, kinds.SERVICE_ACCOUNTS)}
TEMPLATES = Templates.packaged("kubevirt")
_UPSTREAMS_LABEL = "operator.kubevirt.io"


@dataclass(frozen=True)
class KubeVirtCRD:
    """The initializer's step. Not in the chart, which cannot know whether upstream's is there."""

    timeout: float

    async def run(self, client: Client) -> None:
        name = names.KUBEVIRTS.qualified_name
        live = await client.get(kinds.CRDS, Key("", name), metadata_only=True)
        is_ours = dig(live, "metadata", "annotations", DIGEST) and (
            dig(live, "metadata", "labels", _UPSTREAMS_LABEL) is None
        )
        if live is None or is_ours:
            await Installer(kinds.CRDS, packaged_file("kubevirt/crd.yaml")).run(client)
        await CRDWaiter([name], self.timeout, period=0.1).run(client)


async def lacking(client: Client, namespace: str) -> list[Object]:
    """Those that nobody else has provided."""
    found = []
    for manifest in TEMPLATES.render("prerequisites.yaml.j2", {"namespace": namespace}):
        live = await client.get(KINDS[manifest["kind"]], Key.of(manifest), metadata_only=True)
        if live is None or dig(live, "metadata", "labels", OWNER_LABEL):
            found.append(manifest)
    return found


async def provide(install: Install) -> None:
    manifests = await lacking(install.client, install.namespace)
    # One that was ours and has been replaced by upstream's is forgotten, and not deleted.
    ours = {Key.of(manifest) for manifest in manifests}
    install.owned.forget(lambda entry: entry.part == PART and entry.key not in ours)
    await install.owned.add(PART, manifests)
