"""Gives containers their default resources, by a LimitRange in each namespace that has none."""

from http import HTTPStatus

from tenantry.api.wellknown import DEFAULTS_NAME
from tenantry.controller.requeue import requeue_after
from tenantry.kube import clock
from tenantry.kube.kinds import LIMIT_RANGES, NAMESPACES
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import ignoring
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.kinds.quotas import UNLIMITED
from tenantry.syncer.pods.defaults import is_same, limit_range
from tenantry.syncer.tenant.admission import Hook, Review
from tenantry.syncer.tenant.tenant import Tenant

_SECONDS_TO_BE_STORED = 10


class _Coming(dict[str, float]):
    """Namespaces in which a LimitRange was admitted, and until when it is expected."""


class LimitRanges(SyncedKind):
    """Of two that give a default, either may win. The pods' webhook adds what the user's lacks."""

    resource = LIMIT_RANGES
    validates = Hook(("CREATE",), f"object.metadata.name != '{DEFAULTS_NAME}'")

    async def validate(self, tenant: Tenant, review: Review) -> None:
        """Ours goes first, since a pod may follow in the same file."""
        key = Key(Key.of(review.obj).namespace, DEFAULTS_NAME)
        if not review.is_dry_run:
            tenant.state(_Coming)[key.namespace] = clock.monotonic() + _SECONDS_TO_BE_STORED
            await self.run_pass(tenant, key)
            tenant.enqueue_after(LIMIT_RANGES, key, _SECONDS_TO_BE_STORED)

    async def reconcile(self, tenant: Tenant, key: Key, present: Object | None) -> None:
        namespace, coming = key.namespace, tenant.state(_Coming)
        if key.name != DEFAULTS_NAME:
            return tenant.enqueue(LIMIT_RANGES, Key(namespace, DEFAULTS_NAME))
        if (left := coming.get(namespace, 0) - clock.monotonic()) > 0:
            requeue_after(left)
        else:
            coming.pop(namespace, None)
        wanted = limit_range(tenant.config.policy.container_defaults)
        if not _is_needed(tenant, namespace) or not tenant.uid_of(NAMESPACES, Key("", namespace)):
            if present:
                await tenant.client.delete_object(LIMIT_RANGES, present)
        elif not is_same(dig(present, "spec", "limits", default=[]), wanted):
            with ignoring(HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):  # The namespace is going.
                manifest = LIMIT_RANGES.new(key, spec={"limits": [wanted]})
                await tenant.keep(LIMIT_RANGES, manifest, present)
        return None


def gives_our_defaults(tenant: Tenant, namespace: str) -> bool:
    """Whether what a LimitRange has just added to a pod there is from ours."""
    is_there = tenant.uid_of(LIMIT_RANGES, Key(namespace, DEFAULTS_NAME))
    return bool(is_there) and _is_needed(tenant, namespace)


def _is_needed(tenant: Tenant, namespace: str) -> bool:
    others = (k.namespace for k in tenant.watches[LIMIT_RANGES].objects if k.name != DEFAULTS_NAME)
    return namespace not in (*tenant.state(_Coming), *UNLIMITED, *others)
