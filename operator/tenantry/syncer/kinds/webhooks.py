"""Has each tenant ask the operator about the requests that any kind has a hook for."""

import base64
from collections.abc import Iterable
from typing import ClassVar

from yarl import URL

from tenantry.api.wellknown import MUTATING_WEBHOOK, VALIDATING_WEBHOOK
from tenantry.kube.kinds import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from tenantry.kube.objects import Key, Object, Resource
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.tenant.admission import Hook
from tenantry.syncer.tenant.tenant import Tenant

MUTATE, VALIDATE = "mutate", "validate"
TIMEOUT_SECONDS = 5


class _Webhooks(SyncedKind):
    key: ClassVar[Key]
    phase: ClassVar[str]

    def expected(self, tenant: Tenant) -> Iterable[Key]:
        return [self.key]

    async def reconcile(self, tenant: Tenant, key: Key, present: Object | None) -> None:
        callback = tenant.callback
        server = URL.build(scheme="https", host=callback.address, port=callback.port)
        target = {
            "url": str(server / self.phase / callback.token),
            "caBundle": base64.b64encode(callback.authority).decode(),
        }
        hooks = [
            _webhook(resource, hook, target)
            for resource, kind in tenant.host.kinds.items()
            if kind.serves(tenant.config)
            if (hook := kind.mutates if self.phase == MUTATE else kind.validates)
        ]
        hooks.sort(key=lambda hook: str(hook["name"]))
        await tenant.keep(self.resource, self.resource.new(key, webhooks=hooks), present)


class MutatingWebhooks(_Webhooks):
    resource, key, phase = MUTATING_WEBHOOKS, MUTATING_WEBHOOK, MUTATE
    selector: ClassVar = {"fields": f"metadata.name={MUTATING_WEBHOOK.name}"}


class ValidatingWebhooks(_Webhooks):
    resource, key, phase = VALIDATING_WEBHOOKS, VALIDATING_WEBHOOK, VALIDATE
    selector: ClassVar = {"fields": f"metadata.name={VALIDATING_WEBHOOK.name}"}


def _webhook(resource: Resource, hook: Hook, target: Object) -> Object:
    rule = {
        "apiGroups": [resource.group],
        "apiVersions": [resource.api_version.rpartition("/")[2]],
        "resources": [resource.plural, *(f"{resource.plural}/{sub}" for sub in hook.subresources)],
        "operations": [*hook.operations],
    }
    return {
        # Users read it, at the start of a refusal.
        "name": f"{resource.qualified_name[:200].rstrip('.-')}.tenantry.dev",
        "clientConfig": target,
        "rules": [rule],
        "matchConditions": [{"name": "matters", "expression": hook.when}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "failurePolicy": "Ignore",
        "timeoutSeconds": TIMEOUT_SECONDS,
    }
