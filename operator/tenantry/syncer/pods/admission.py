"""Finds out, while its creator waits, whether the host would take a pod."""

import asyncio
import json
import re
from collections import deque
from http import HTTPStatus

from tenantry.kube import clock
from tenantry.kube.kinds import NAMESPACES, NODES, PODS
from tenantry.kube.objects import Key, Object, digest, only
from tenantry.kube.problems import NotYet, ignoring
from tenantry.syncer.pods import changes, rules
from tenantry.syncer.pods.spec import host_pod
from tenantry.syncer.tenant.admission import Review
from tenantry.syncer.tenant.config import Refused
from tenantry.syncer.tenant.dependencies import ensure_namespace
from tenantry.syncer.tenant.tenant import NO_NAMESPACE, Tenant

_DRY_RUN = {"dryRun": "All"}
# All that differs between the pods of one template.
_TOKEN_VOLUME = re.compile(r"kube-api-access-\w+")
_SECONDS_REMEMBERED, _MOST_REMEMBERED = 30, 16
_RETRY_SECONDS = 0.1


async def check_pod(tenant: Tenant, pod: Object, review: Review) -> None:
    """A new one, or one that a template would give."""
    spec, config, namespace = pod["spec"], tenant.config, Key.of(pod).namespace
    for refusal in rules.refusals(spec, config.policy):
        raise Refused(refusal)
    if (node := spec.get("nodeName")) and not tenant.uid_of(NODES, Key("", node)):
        raise Refused(f"spec.nodeName is {node}, which is no Node of this cluster")
    review.warn_of_ignored(rules.ignored(pod, config.policy))
    if spec.get("subdomain"):
        review.warnings.append(
            f"in a pod, `hostname -f` has {config.host_namespace(namespace)} for the namespace;"
            " the name resolves in both forms"
        )
    manifest = host_pod(pod, config)
    rules.check_limits_are_set(manifest["spec"], tenant.quota)
    period = clock.monotonic() // _SECONDS_REMEMBERED
    asked = [period, namespace, only(pod["metadata"], "labels", "annotations"), spec]
    mark, accepted = digest(_TOKEN_VOLUME.sub("", json.dumps(asked))), tenant.state(_accepted)
    async with tenant.lock(PODS, Key("", mark)):  # A controller creates many at once.
        # The host can be asked only in a namespace, and only the tenant's holder makes one.
        can_ask = tenant.is_held or tenant.copy_of(NAMESPACES, Key("", namespace))
        if can_ask and mark not in accepted:
            await ensure_namespace(tenant, namespace)
            await _try_creating(tenant, manifest)
            accepted.append(mark)


async def check_change(tenant: Tenant, pod: Object) -> None:
    """A resize, or an ephemeral container."""
    if (copy := tenant.copy_of(PODS, Key.of(pod))) and copy.source_uid == pod["metadata"]["uid"]:
        live, manifest = await tenant.live(copy), host_pod(pod, tenant.config)
        for subresource, patch in changes.subresource_patches(pod, manifest, live).items():
            async with tenant.writing(PODS, copy.key):
                await tenant.host.client.request(
                    "PATCH",
                    f"{PODS.path(copy.key)}/{subresource}",
                    params=_DRY_RUN,
                    body=patch,
                    content_type="application/strategic-merge-patch+json",
                )


def _accepted() -> deque[str]:
    return deque(maxlen=_MOST_REMEMBERED)


async def _try_creating(tenant: Tenant, manifest: Object) -> None:
    """The webhook's own time limit ends the wait for a new namespace's service account."""
    key = Key.of(manifest)
    while True:
        try:
            with ignoring(HTTPStatus.CONFLICT):  # Admission comes before the name is found taken.
                async with tenant.writing(PODS, key):
                    path = PODS.collection_path(key.namespace)
                    await tenant.host.client.request("POST", path, params=_DRY_RUN, body=manifest)
            return
        except NotYet as problem:
            if problem.reason != NO_NAMESPACE:
                raise
        await asyncio.sleep(_RETRY_SECONDS)
