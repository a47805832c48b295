"""The admission webhooks of a tenant's API, which each kind answers for itself. They fail open."""

import asyncio
import base64
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

from tenantry.api.wellknown import QUOTA_NAME
from tenantry.kube.objects import Object, Resource
from tenantry.kube.problems import Problem
from tenantry.kube.rest import replies
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.kinds.webhooks import MUTATE, TIMEOUT_SECONDS
from tenantry.syncer.tenant.admission import Review
from tenantry.syncer.tenant.config import Refused
from tenantry.syncer.tenant.quota import EXCEEDED
from tenantry.syncer.tenant.tenant import Tenant

log = logging.getLogger(__name__)

BYTES_FOR_A_CALL, _BYTES_FOR_A_VALUE = 16 * 2**10, 128


async def answer(
    tenant: Tenant, phase: str, length: int, read: Callable[[], Awaitable[bytes]]
) -> str | None:
    """None if there is no room for it now. The object's pass then does what is still possible."""
    tenant.has_called = True
    with ExitStack() as held:

        def hold(amount: int) -> bool:
            if has_room := amount <= tenant.reviews.left:
                tenant.reviews.add(amount)
                held.callback(tenant.reviews.add, -amount)
            return has_room

        if not hold(BYTES_FOR_A_CALL + length):
            return None
        text = await read()
        size, values = replies.size_of(text), replies.values_in(text)
        if not hold(size + values * _BYTES_FOR_A_VALUE):
            return None
        # The host's reply is the same object, with its managed fields.
        with replies.limited_to(replies.Limit(2**17 + 4 * size, 2500 + 4 * values)):
            response = await _respond(tenant, phase, replies.parse(text)["request"])
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return json.dumps(review | {"response": response})


async def _respond(tenant: Tenant, phase: str, request: Object) -> Object:
    response = {"uid": request["uid"], "allowed": True}
    asked = request["resource"]
    kind: SyncedKind = next(
        kind
        for resource, kind in tenant.host.kinds.items()
        if (resource.group, resource.plural) == (asked["group"], asked["resource"])
        if kind.serves(tenant.config)
    )
    review = _review_of(request, kind.resource)
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS - 0.5):
            await (kind.mutate if phase == MUTATE else kind.validate)(tenant, review)
    except Refused as refusal:
        # Clients know a quota's refusal by these words.
        start = f"exceeded quota: {QUOTA_NAME}: " if refusal.reason == EXCEEDED else ""
        status = {"code": 403, "reason": "Forbidden", "message": start + refusal.message}
        response |= {"allowed": False, "status": status}
    except (Problem, TimeoutError) as problem:
        log.debug("Let a %s of %s through: %r", kind.resource.kind, tenant.root, problem)
    if review.patch:
        patch = base64.b64encode(json.dumps(review.patch).encode()).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    return response | {"warnings": review.warnings}


def _review_of(request: Object, resource: Resource) -> Review:
    obj = request.get("object") or request["oldObject"]
    if resource.namespaced:
        obj["metadata"]["namespace"] = request["namespace"]
    return Review(
        obj=obj,
        old=request.get("oldObject"),
        operation=request["operation"],
        subresource=request.get("subResource", ""),
        is_dry_run=bool(request.get("dryRun")),
        options=request.get("options") or {},
    )
