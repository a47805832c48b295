"""The life of a tenant's pod on the host. To the tenant, this is its scheduler and its kubelet."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from tenantry.apply.objects.pods import has_ended
from tenantry.clusters.copies.eviction import is_unmanaged
from tenantry.clusters.copies.marks import HostCopy
from tenantry.kube.conditions import find_condition, new_condition
from tenantry.kube.kinds import CLAIMS, NAMESPACES, NODES, PODS
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting, only
from tenantry.kube.problems import NotYet
from tenantry.syncer.custom import names
from tenantry.syncer.kinds import CopiedKind
from tenantry.syncer.kinds.limitranges import gives_our_defaults
from tenantry.syncer.kinds.nodes import ensure_node
from tenantry.syncer.kinds.tokens import ensure_tokens
from tenantry.syncer.network.selection import policy_labels
from tenantry.syncer.pods import changes, rules
from tenantry.syncer.pods.admission import check_change, check_pod
from tenantry.syncer.pods.defaults import NEEDS_DEFAULTS, as_written, with_defaults
from tenantry.syncer.pods.spec import DAEMON, claim_names, host_pod, if_absent, mentions
from tenantry.syncer.pods.status import gates_to_pass_down, not_ready, pod_status_patch, waiting
from tenantry.syncer.tenant.admission import Hook, Review
from tenantry.syncer.tenant.config import Refused
from tenantry.syncer.tenant.copies import DIGEST, Copy, Reference
from tenantry.syncer.tenant.dependencies import ensure_namespace, ensure_references
from tenantry.syncer.tenant.edits import covers
from tenantry.syncer.tenant.quota import ONE, Usage
from tenantry.syncer.tenant.tenant import NO_DNS, Tenant

# With none at all, the host would forget the pod while it still runs.
_SHORTEST_GRACE = 1
_MOST_REMEMBERED_ENDS = 1000


class _LastSeen(dict[Key, Copy]):
    """Copies that have gone, until their pod's next pass."""


class Pods(CopiedKind):
    resource = follows = PODS
    exclusive = ("spec.containers", "spec.initContainers")
    mutates = Hook(("CREATE",), NEEDS_DEFAULTS)
    validates = Hook(
        when="oldObject == null || request.?subResource.orValue('') != ''",
        subresources=("resize", "ephemeralcontainers"),
    )

    async def mutate(self, tenant: Tenant, review: Review) -> None:
        pod = review.obj
        has_ours = gives_our_defaults(tenant, pod["metadata"]["namespace"])
        spec = as_written(pod) if has_ours else pod["spec"]
        spec = with_defaults(spec, tenant.config.policy.container_defaults)
        for field, containers in only(spec, "containers", "initContainers").items():
            for place, container in enumerate(containers):
                review.set(f"/spec/{field}/{place}/resources", container["resources"])

    async def validate(self, tenant: Tenant, review: Review) -> None:
        if review.subresource:
            await check_change(tenant, review.obj)
        else:
            await check_pod(tenant, review.obj, review)
        self.check_fits(tenant, host_pod(review.obj, tenant.config))

    def needs(self, obj: Object) -> Iterable[tuple[Resource, str]]:
        data = ((kind, holder[field]) for kind, holder, field in mentions(obj["spec"]))
        return (*data, *((CLAIMS, name) for name in claim_names(obj["spec"])))

    def _data_of(self, pod: Object) -> list[Reference]:
        """Claims have passes of their own."""
        return [named for named in self.references(pod) if named[0] != CLAIMS]

    async def _bring_data(self, tenant: Tenant, pod: Object) -> None:
        await ensure_references(tenant, self._data_of(pod))
        await names.hold(tenant, if_absent(pod))

    def usage(self, copy: Object) -> Usage:
        if has_ended(copy):
            return {"count/pods": ONE}
        requests, limits = (rules.resources_of(copy["spec"], k) for k in ("requests", "limits"))
        return {"count/pods": ONE, "pods": ONE, **requests, **limits}

    def as_copy(self, live: Object, **_: Any) -> Copy:
        held = [] if has_ended(live) else dig(live, "status", "podIPs", default=[])
        addresses = tuple(address["ip"] for address in held)
        node, is_daemon = (
            dig(live, "spec", "nodeName"),
            dig(live, "metadata", "annotations", DAEMON),
        )
        return super().as_copy(live, node=node, is_daemon=bool(is_daemon), addresses=addresses)

    def copy_changed(self, tenant: Tenant, old: Copy | None, new: Copy | None) -> None:
        if old and (not new or new.uid != old.uid):
            tenant.state(_ended_on_host).append(old.source_uid)
            tenant.state(_LastSeen)[old.source] = old

    async def reconcile(self, tenant: Tenant, key: Key, pod: Object | None) -> None:
        # A pod that has gone before its copy was deleted by force, or had no node yet.
        copy = await tenant.remove_stale(PODS, key, pod, grace=_SHORTEST_GRACE)
        if last := tenant.state(_LastSeen).get(key):
            pod = pod and await _show_how_it_ended(tenant, pod, last)
            del tenant.state(_LastSeen)[key]
        if pod is None:
            return
        if copy:
            await self._follow(tenant, pod, copy)
        elif resumed := _resumed(tenant, pod):
            try:
                await self._create(tenant, resumed)
            except (Refused, NotYet) as problem:
                # Its status is still that from before it was stopped.
                if status := waiting(pod, problem.message):
                    await _patch_status(tenant, pod, status)
                raise
        elif is_deleting(pod) or _was_bound(pod):
            await _finish(tenant, pod)
        elif not has_ended(pod) and not pod["spec"].get("schedulingGates"):
            try:
                await self._create(tenant, pod)
            except Refused as refusal:
                new = new_condition(pod, "PodScheduled", False, "Unschedulable", refusal.message)
                if dig(find_condition(pod, "PodScheduled"), "message") != new["message"]:
                    await _patch_status(tenant, pod, {"conditions": [new]})
                raise

    async def _create(self, tenant: Tenant, pod: Object) -> None:
        key = Key.of(pod)
        for refusal in rules.refusals(pod["spec"], tenant.config.policy):
            raise Refused(refusal)
        manifest = host_pod(pod, tenant.config)
        rules.check_limits_are_set(manifest["spec"], tenant.quota)
        if tenant.dns_fault:
            raise Refused(f"it waits for the tenant's DNS, whose {tenant.dns_fault}", NO_DNS)
        if not tenant.has_dns:
            raise NotYet(NO_DNS, "the tenant's DNS has not started yet")
        for name in claim_names(manifest["spec"]):
            claim = tenant.copy_of(CLAIMS, Key(key.namespace, name))
            if claim is None:
                await tenant.check_not_foreign(CLAIMS, Key(Key.of(manifest).namespace, name))
            elif claim.source_uid != tenant.uid_of(CLAIMS, claim.source):
                raise NotYet("Replacing", f"an earlier claim {name} has to go first", retry_in=1)
        with tenant.copies.reserving(self.as_copy(manifest), tenant.quota):
            await ensure_namespace(tenant, key.namespace)
            await self._bring_data(tenant, pod)
            claims = claim_names(manifest["spec"])
            await names.hold(tenant, {(CLAIMS, Key(key.namespace, n)): None for n in claims})
            await ensure_tokens(tenant, pod)
            manifest = await _completed(tenant, pod, manifest)
            manifest["spec"].pop("ephemeralContainers", None)
            async with tenant.writing(PODS, Key.of(manifest)):
                live = await tenant.host.client.create(PODS, manifest)
            tenant.copies.note_created(self.as_copy(live))

    async def _follow(self, tenant: Tenant, pod: Object, copy: Copy) -> None:
        key, uid = Key.of(pod), pod["metadata"]["uid"]
        if is_deleting(pod):
            grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
            await tenant.remove(copy, grace=max(grace, _SHORTEST_GRACE))
        elif copy.is_deleting:
            if _is_from_before_waking(tenant, copy.obj) and _resumed(tenant, pod):
                return  # Woken before the copy had ended. It gets another when this one has gone.
            if not has_ended(pod):
                # A Job's podFailurePolicy may go by why it was stopped.
                if why := find_condition((await tenant.whole(copy)).obj, "DisruptionTarget"):
                    why.pop("observedGeneration", None)
                    await _patch_status(tenant, pod, {"conditions": [why]})
                await tenant.client.delete(PODS, key, uid=uid)
                return
        elif (node := copy.node) and not pod["spec"].get("nodeName"):
            await ensure_node(tenant, node)
            metadata = {"name": key.name, "uid": uid}
            binding = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
            await tenant.client.request("POST", f"{PODS.path(key)}/binding", body=binding)
            return  # That is a change, and so brings another pass.
        copy = await tenant.whole(copy)
        manifest = await _completed(tenant, pod, host_pod(pod, tenant.config))
        is_current = manifest["metadata"]["annotations"][DIGEST] == copy.note(DIGEST)
        status = pod_status_patch(pod, copy.obj, is_current=is_current)
        await tenant.pass_up(PODS, pod, copy.obj, status, is_all=not has_ended(copy.obj))
        if not copy.is_deleting and not is_deleting(pod):
            if not is_current:
                await self._update(tenant, pod, copy, manifest)
            elif copy.is_edited or not covers(
                copy.obj["metadata"], only(manifest["metadata"], "labels", "annotations")
            ):
                tenant.repairs.begin(PODS, copy.key)
                await self._update(tenant, pod, copy, manifest)
            await _pass_gates_down(tenant, pod, copy)
            ignored = rules.ignored(pod, tenant.config.policy)
            await tenant.warn_of_ignored(PODS, pod, ignored)
            if (
                dig(copy.obj, "status", "phase") == "Pending"
                or "ephemeralContainers" in pod["spec"]
            ):
                # If the reply to its creation was lost, these were taken for unused.
                lacking = [named for named in self._data_of(pod) if not tenant.copy_of(*named)]
                await ensure_references(tenant, lacking)

    async def _update(self, tenant: Tenant, pod: Object, copy: Copy, manifest: Object) -> None:
        """Labels first, whatever becomes of the rest. The digest then says that all is done."""
        live = await tenant.live(copy)
        patch = changes.plain_patch(pod, manifest, live, is_edited=copy.is_edited)
        more = {} if has_ended(live) else changes.subresource_patches(pod, manifest, live)
        done = {DIGEST: patch["metadata"]["annotations"].pop(DIGEST)} if more else {}
        live = await _patch_copy(tenant, live, patch)
        if more:
            with tenant.copies.reserving(self.as_copy(manifest), tenant.quota):
                await self._bring_data(tenant, pod)
                for subresource, change in more.items():
                    live = await _patch_copy(tenant, live, change, subresource)
                await tenant.annotate(copy, done)


async def _patch_copy(tenant: Tenant, live: Object, patch: Object, subresource: str = "") -> Object:
    patch = patch | {"metadata": patch["metadata"] | only(live["metadata"], "resourceVersion")}
    async with tenant.writing(PODS, Key.of(live)):
        return await tenant.host.client.patch(
            PODS, Key.of(live), patch, subresource=subresource, strategic=True
        )


async def _completed(tenant: Tenant, pod: Object, manifest: Object) -> Object:
    """With what depends on other objects."""
    metadata = manifest["metadata"]
    metadata["labels"] |= await policy_labels(tenant, pod)
    # `kubectl drain` asks for --force unless a pod has a controller. This one outlasts any pod.
    namespace = tenant.copy_of(NAMESPACES, Key("", Key.of(pod).namespace))
    if namespace and not is_unmanaged(pod):
        owner = {"apiVersion": "v1", "kind": "Namespace", "name": namespace.key.name}
        metadata["ownerReferences"] = [owner | {"uid": namespace.uid, "controller": True}]
    return changes.mark(manifest)


def _ended_on_host() -> deque[str]:
    """The UIDs of the last pods whose copies were seen to go."""
    return deque(maxlen=_MOST_REMEMBERED_ENDS)


def _is_from_before_waking(tenant: Tenant, obj: Object) -> bool:
    return str(obj["metadata"]["creationTimestamp"]) < tenant.config.woke_at


def _was_bound(pod: Object) -> bool:
    """By us. It may also name its node from the start, or be bound by a scheduler of its own."""
    spec, is_scheduled = pod["spec"], dig(find_condition(pod, "PodScheduled"), "status") == "True"
    is_ours = is_scheduled and spec["schedulerName"] == rules.DEFAULT_SCHEDULER
    return bool(spec.get("nodeName") and (is_ours or dig(pod, "status", "startTime")))


def _resumed(tenant: Tenant, pod: Object) -> Object | None:
    """A pod that sleep has stopped and that no controller would replace, for its old node."""
    spec = dict(pod["spec"])
    node = tenant.host.objects(NODES).get(Key("", spec.pop("nodeName", "")))
    is_wanted = spec["restartPolicy"] == "Always" and not is_deleting(pod) and not has_ended(pod)
    was_stopped = _is_from_before_waking(tenant, pod) and _was_bound(pod)
    if not (was_stopped and is_wanted and is_unmanaged(pod) and node):
        return None
    selector = spec.get("nodeSelector", {}) | only(node["labels"], "kubernetes.io/hostname")
    return {**pod, "spec": spec | {"nodeSelector": selector}}


async def _pass_gates_down(tenant: Tenant, pod: Object, copy: Copy) -> None:
    if gates := gates_to_pass_down(pod, copy.obj):
        patch = {"metadata": {"uid": copy.uid}, "status": {"conditions": gates}}
        await tenant.host.client.patch(PODS, copy.key, patch, subresource="status", strategic=True)


async def _show_how_it_ended(tenant: Tenant, pod: Object, last: Copy) -> Object:
    """The kubelet removes a pod right after its last status, too soon for a pass between."""
    is_its_own = last.source_uid == pod["metadata"]["uid"] and last.cut_from is None
    if is_its_own and is_deleting(pod) and (status := pod_status_patch(pod, last.obj)):
        await tenant.pass_up(PODS, pod, last.obj, status)
        return pod | {"status": pod["status"] | status}
    return pod


async def _finish(tenant: Tenant, pod: Object) -> None:
    """It has no copy any more: it was deleted here, or evicted there."""
    key, uid = Key.of(pod), pod["metadata"]["uid"]
    if has_ended(pod) and not is_deleting(pod):
        return
    live = await tenant.host.client.get(PODS, tenant.host_key(PODS, key))
    if live:
        await tenant.relabel(PODS, live)
    if live and (copy := HostCopy.of(PODS, live)).source_uid == uid and copy.root:
        raise NotYet("Behind", "the watch has not seen the host's pod yet", retry_in=5)
    if is_unmanaged(pod) and not is_deleting(pod) and uid not in tenant.state(_ended_on_host):
        # Nobody was seen to ask for that, and nothing else knows what it was.
        message = "it has gone from the host; delete it, and create it again"
        status = {"phase": "Failed", "reason": "LostOnHost", "message": message}
        await _patch_status(tenant, pod, status | not_ready(pod))
        return
    finalizers = pod["metadata"].get("finalizers")
    if not has_ended(pod) and finalizers:
        # A Job waits for its pods to end before it lets them go.
        await _patch_status(tenant, pod, {"phase": "Failed"}, strategic=False)
    # The server shortens the grace period and removes the pod in two steps, and may fail between.
    if pod["metadata"].get("deletionGracePeriodSeconds") != 0 or not finalizers:
        await tenant.client.delete(PODS, key, uid=uid, grace=0)


async def _patch_status(
    tenant: Tenant, pod: Object, status: Object, strategic: bool = True
) -> None:
    patch = {"metadata": only(pod["metadata"], "uid", "resourceVersion"), "status": status}
    await tenant.client.patch(PODS, Key.of(pod), patch, subresource="status", strategic=strategic)
