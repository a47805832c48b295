"""Puts certificates and bundles in place, so that whatever is served is already trusted.

It works from the inventory's notes and needs no strategy: an upgrade that is stuck, or a spec that
is wrong, must not let the certificates of a running install expire.
"""

from tenantry.api.notes import TrustInputs
from tenantry.controller.requeue import requeue_after
from tenantry.kube import kinds
from tenantry.kube.durations import now
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.rest.client import Client, Selection
from tenantry.kubevirt.api import names
from tenantry.kubevirt.api.names import name_of, of_kind
from tenantry.kubevirt.api.spec import SelfSigned
from tenantry.kubevirt.certificates.rotation import (
    AUTHORITIES,
    BUNDLE_KEY,
    INBOX,
    Certificates,
    Observed,
    plan_certificates,
)
from tenantry.kubevirt.install.state import Install

KINDS = (kinds.SECRETS, kinds.CONFIG_MAPS, *names.WEBHOOKS, kinds.API_SERVICES, names.ROUTES)
_PART = "trust"
# It reads its certificate only when it starts.
_RESTARTED, _ITS_SECRET = "virt-template-apiserver", "kubevirt-virt-template-api-certs"
RENEWED = "tenantry.dev/renewed-certificate"


class Trust:
    def __init__(self, install: Install) -> None:
        self._install = install
        self._is_kept = False

    async def establish(self, manifests: list[Object], rotation: Object) -> None:
        """`rotation` is the spec's `selfSigned`. Both are remembered once they have worked."""
        wanted = set(map(name_of, of_kind(manifests, kinds.SECRETS)))
        # Pods that a rollback has not replaced yet still need theirs.
        retiring = [s for s in of_kind(self._noted(), kinds.SECRETS) if name_of(s) not in wanted]
        manifests = [*manifests, *retiring]
        await self._publish(manifests, SelfSigned.model_validate(rotation))
        self._install.notes.trust = TrustInputs(manifests=manifests, rotation=rotation)

    async def keep(self) -> None:
        if not self._is_kept and (noted := self._install.notes.trust):
            await self._publish(self._noted(), SelfSigned.model_validate(noted.rotation))

    def give_up(self) -> None:
        self._install.notes.trust = None

    def _noted(self) -> list[Object]:
        """Without what has been pruned since."""
        noted = trust.manifests if (trust := self._install.notes.trust) else []
        has_existed = self._install.owned.inventory.has_existed
        return [m for m in noted if has_existed(names.BY_KIND[m["kind"]], Key.of(m))]

    async def _publish(self, manifests: list[Object], rotation: SelfSigned) -> None:
        install = self._install
        secrets = of_kind(manifests, kinds.SECRETS)
        observed, inbox = await observe(install.client, install.namespace)
        plan = plan_certificates(list(map(name_of, secrets)), observed, rotation, now=now())
        requeue_after((min(plan.deadlines) - now()).total_seconds())
        leaves = [self._noting_renewal(plan.filled(s), observed) for s in secrets if _is_leaf(s)]
        others = [plan.filled(m) for m in manifests if not _is_leaf(m) and name_of(m) != INBOX]
        # The applier's stages put the authorities and ConfigMaps before the webhooks.
        await install.owned.apply(_PART, others, prune=False)
        await install.owned.apply(
            _PART, [*leaves, *(m for m in manifests if name_of(m) == INBOX)], prune=False
        )
        await self._empty(inbox, plan)
        for leaf in leaves:
            if RENEWED in leaf["metadata"]["annotations"]:
                await self._restart(plan)
        self._is_kept = True

    def _noting_renewal(self, secret: Object, observed: Observed) -> Object:
        """In the same write as the new certificate, so that no crash comes between the two."""
        if name_of(secret) != _ITS_SECRET:
            return secret
        live = observed.secrets.get(_ITS_SECRET)
        has_existed = live or self._install.owned.inventory.has_existed(
            kinds.SECRETS, Key.of(secret)
        )
        is_replaced = dig(live, "data", "tls.crt") != secret["data"]["tls.crt"]
        if (has_existed and is_replaced) or dig(live, "metadata", "annotations", RENEWED):
            secret["metadata"]["annotations"][RENEWED] = "true"
        return secret

    async def _restart(self, plan: Certificates) -> None:
        """By a patch, since the Deployment's own step may be a long wait away."""
        client, key = self._install.client, self._install.key(_RESTARTED)
        serial = f"{plan.pairs[_ITS_SECRET].certificate.serial_number:x}"
        live = await client.get(kinds.DEPLOYMENTS, key)
        if live and dig(live, "spec", "template", "metadata", "annotations", RENEWED) != serial:
            template = {"metadata": {"annotations": {RENEWED: serial}}}
            read = {"resourceVersion": live["metadata"]["resourceVersion"]}
            patch = {"metadata": read, "spec": {"template": template}}
            await client.patch(kinds.DEPLOYMENTS, key, patch)

    async def _empty(self, inbox: Object | None, plan: Certificates) -> None:
        install = self._install
        key = install.key(INBOX)
        refusal = f"ConfigMap {key} holds something other than certificates that are valid now"
        install.warn("ExternalCARefused", None if plan.is_inbox_taken else refusal)
        if inbox is None:
            inbox = await install.client.get(kinds.CONFIG_MAPS, key)
            if dig(inbox, "data", BUNDLE_KEY):
                return  # Filled since we looked, and a watch event is on its way.
        if inbox and plan.is_inbox_taken and dig(inbox, "data", BUNDLE_KEY) != "":
            read = {"resourceVersion": inbox["metadata"]["resourceVersion"]}
            patch = {"metadata": read, "data": {BUNDLE_KEY: ""}}
            await install.client.patch(kinds.CONFIG_MAPS, key, patch)


async def observe(client: Client, namespace: str) -> tuple[Observed, Object | None]:
    """And the inbox as it was read."""
    secrets = await client.list(
        Selection(kinds.SECRETS, namespace, fields="type=kubernetes.io/tls")
    )
    config_maps = {
        name: await client.get(kinds.CONFIG_MAPS, Key(namespace, name))
        for name in (*AUTHORITIES, INBOX)
    }
    observed = Observed(
        namespace=namespace,
        secrets={name_of(secret): secret for secret in secrets},
        bundles={n: dig(c, "data", BUNDLE_KEY, default="") for n, c in config_maps.items()},
    )
    return observed, config_maps[INBOX]


def _is_leaf(manifest: Object) -> bool:
    return bool(manifest["kind"] == "Secret" and name_of(manifest) not in AUTHORITIES)
