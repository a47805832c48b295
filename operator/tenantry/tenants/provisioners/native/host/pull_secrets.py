"""Copies pull Secrets from the operator's namespace, since a pod can use only those in its own."""

from collections.abc import Callable

from tenantry.apply.applier import OwnedObjects
from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, only
from tenantry.kube.problems import NeedsChange
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.tenants.provisioners.protocol import ControlPlane

_PART, _MISSING = "pull secrets", "PullSecretMissing"
# No other type is copied: the keys of the snapshots are in that namespace too.
_TYPE = "kubernetes.io/dockerconfigjson"


def references(plane: ControlPlane, prefix: str = "pull") -> list[Object]:
    """With a prefix, so that none is named like one of the control plane's own Secrets."""
    return [{"name": f"{prefix}-{secret.name}"} for secret in plane.version.image_pull_secrets]


class PullSecrets:
    def __init__(self, context: ControllerContext, changed: Callable[[str], None]) -> None:
        self._context = context
        self._changed = changed
        self._originals: Informer | None = None
        self.users: set[str] = set()

    async def ensure(self, plane: ControlPlane, owned: OwnedObjects) -> dict[str, str]:
        """Returns warnings. One that has run goes on with the copies that it has."""
        if not plane.version.image_pull_secrets:
            await owned.prune(_PART)
            return {}
        self.users.add(plane.root)
        try:
            copies = await self.copies(plane)
        except NeedsChange as missing:
            if not plane.has_run:
                raise
            return {_MISSING: missing.message}
        await owned.apply(_PART, copies)
        return {}

    async def copies(self, plane: ControlPlane, prefix: str = "pull") -> list[Object]:
        copies = []
        for secret, copy in zip(
            plane.version.image_pull_secrets, references(plane, prefix), strict=True
        ):
            key = Key(self._context.settings.namespace, secret.name)
            if (original := (await self._watch()).objects.get(key)) is None:
                message = f"there is no Secret {key} of the type {_TYPE}"
                raise NeedsChange(_MISSING, message, retry_in=10)
            copies.append(SECRETS.new(Key(plane.root, copy["name"]), type=_TYPE, **original))
        return list({Key.of(copy): copy for copy in copies}.values())

    async def _watch(self) -> Informer:
        """Some registries' tokens last only hours."""
        if self._originals is None:
            selection = Selection(SECRETS, self._context.settings.namespace, fields=f"type={_TYPE}")
            self._originals = self._context.informers.informer(selection, trim=_data)
            self._originals.subscribe(self._original_changed)
        await self._originals.wait_synced()
        return self._originals

    def _original_changed(self, *_: object) -> None:
        for root in self.users:
            self._changed(root)


def _data(secret: Object) -> Object:
    return only(secret, "data")
