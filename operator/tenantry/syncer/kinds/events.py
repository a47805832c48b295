"""Passes the host's events about copies up to their originals, for `kubectl describe`."""

import json
from functools import partial
from http import HTTPStatus

from tenantry.controller.events import reference_to
from tenantry.kube.cache.informer import Relay
from tenantry.kube.conditions import cut
from tenantry.kube.kinds import EVENTS, NAMESPACES
from tenantry.kube.objects import Key, Object, Resource, dig, only
from tenantry.kube.problems import Transient, ignoring
from tenantry.kube.rest.client import Selection
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.tenant.tenant import Host, Tenant, may_pass

_MOST_WAITING_EVENTS = 1000
# A pod has several while it starts, which should not compete with its start.
_ROUTINE_EVENT_DELAY = 5


class _Waiting(dict[Key, bytes]):
    """The host's events, as JSON, until they are passed up."""


class Events(SyncedKind):
    resource = EVENTS
    host_verbs = ("list", "watch")
    selector = None

    def watch_host(self, host: Host) -> None:
        events = Relay(host.client, Selection(EVENTS), partial(self._happened, host))
        host.context.spawn("events for tenants", events.run())

    def _happened(self, host: Host, event: Object) -> None:
        key = Key.of(event)
        namespace = host.objects(NAMESPACES).get(Key("", key.namespace))
        tenant = host.tenants.get(namespace["copy"].root) if namespace else None
        if tenant and _kind_of(tenant, event["involvedObject"]):
            waiting = tenant.state(_Waiting)
            if len(waiting) < _MOST_WAITING_EVENTS or key in waiting:
                waiting[key] = json.dumps(_summary(event)).encode()
                delay = 0 if event.get("type") == "Warning" else _ROUTINE_EVENT_DELAY
                tenant.enqueue_after(EVENTS, key, delay)

    async def run_pass(self, tenant: Tenant, key: Key) -> None:
        """One that the tenant refuses is dropped, as its source would drop it."""
        if (text := tenant.state(_Waiting).pop(key, None)) is None:
            return
        subject = (event := json.loads(text))["involvedObject"]
        resource = _kind_of(tenant, subject)
        copy = resource and tenant.copies.get(resource, Key(key.namespace, subject["name"]))
        if resource and copy and copy.uid == subject.get("uid") and copy.source_uid:
            about = reference_to(resource, copy.source, copy.source_uid)
            try:
                await _write(tenant, _tenant_event(event, about))
            except Transient as error:
                if may_pass(error):
                    tenant.state(_Waiting).setdefault(key, text)
                    raise


async def _write(tenant: Tenant, event: Object) -> None:
    """Most happen only once, and creating one costs the tenant's server less than applying it."""
    if event["count"] == 1:
        with ignoring(HTTPStatus.CONFLICT):
            await tenant.client.create(EVENTS, event)
            return
    await tenant.client.apply(EVENTS, event)


def _kind_of(tenant: Tenant, subject: Object) -> Resource | None:
    """If its events are passed up."""
    group = subject.get("apiVersion", "").rpartition("/")[0]
    for resource, kind in tenant.host.copied.items():
        is_named = (resource.group, resource.kind) == (group, subject.get("kind"))
        if is_named and kind.is_passed_up and resource in tenant.watches:
            return resource
    return None


def _summary(event: Object) -> Object:
    """All that `_tenant_event` reads."""
    return {
        "metadata": only(event["metadata"], "name", "namespace", "creationTimestamp"),
        "message": cut(event.get("message", "")),
        **only(event, "involvedObject", "source", "reportingComponent", "type", "reason"),
        **only(event, "firstTimestamp", "lastTimestamp", "count", "series"),
    }


def _tenant_event(event: Object, about: Object) -> Object:
    """`about` refers to the tenant's object."""
    key = Key.of(event)
    moment = event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]
    return EVENTS.new(
        Key(about["namespace"], key.name),
        involvedObject=about | only(event["involvedObject"], "fieldPath"),
        message=event.get("message", "")
        .replace(key.namespace, about["namespace"])
        .replace(event["involvedObject"]["uid"], about["uid"]),
        source={"component": dig(event, "source", "component") or event.get("reportingComponent")},
        firstTimestamp=event.get("firstTimestamp") or moment,
        lastTimestamp=moment,
        count=event.get("count") or dig(event, "series", "count", default=1),
        **only(event, "type", "reason"),
    )
