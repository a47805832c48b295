"""The operator's answers to `stack tree` and `stack diff`, for users who may not read its records.

It works out what an administrator's command would, with less shown. It writes nothing but the
request's own Secret.
"""

import asyncio
from contextlib import AsyncExitStack
from datetime import datetime, timedelta
from http import HTTPStatus

from tenantry.clusters.connections import Clusters
from tenantry.clusters.direct import DirectCluster
from tenantry.controller.problems import as_problem
from tenantry.controller.queue import WorkQueue
from tenantry.controller.requeue import current_request
from tenantry.kube.cache.store import Store
from tenantry.kube.kinds import POLICIES, POLICY_BINDINGS, SECRETS
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting
from tenantry.kube.problems import ApiError, NeedsChange, NotYet, Problem, ignoring
from tenantry.kube.rest.client import Client, Selection
from tenantry.manager.context import ControllerContext
from tenantry.render.redaction import hiding_values_of
from tenantry.stacks.delivery.output import Renderer
from tenantry.stacks.preview.dry_run.places import open_slots
from tenantry.stacks.preview.dry_run.steps import DryRun
from tenantry.stacks.preview.findings.objects import NO_UID
from tenantry.stacks.preview.findings.results import Answer, Node, Preview
from tenantry.stacks.preview.findings.serving import Serving
from tenantry.stacks.preview.kubectl_apply import as_applied
from tenantry.stacks.preview.request import (
    POLICY,
    REQUEST,
    WORK_SECONDS,
    Question,
    answering,
    is_waiting,
)
from tenantry.stacks.preview.tree import Tree, read_root
from tenantry.stacks.records import lock
from tenantry.stacks.records.instances import Records
from tenantry.stacks.spec.permissions import Permissions
from tenantry.stacks.spec.plan import GVK

_AT_ONCE = 3
_WAITING_PER_NAMESPACE = 10
_LIFETIME = 120
# An API server enforces a policy only a moment after it is stored.
_POLICY_DELAY = timedelta(seconds=3)


class _Host(DirectCluster):
    """Reaches tenants as the operator does: warily, and never through a relay."""

    def __init__(self, client: Client, clusters: Clusters, closing: AsyncExitStack) -> None:
        super().__init__(client, closing, lambda _: None)
        self._clusters = clusters

    async def _connect(self, key: Key) -> DirectCluster:
        if (tenant := await self._clusters.look_up(key)) is None:
            raise NotYet("NoTenant", f"VirtualCluster {key} does not exist")
        reached = await self._clusters.reach(tenant)
        cluster = DirectCluster(reached.target.client, self._closing, self._say, reached.kubeconfig)
        cluster.name = reached.target.name
        return cluster


class Answerer:
    def __init__(self, context: ControllerContext, renderer: Renderer) -> None:
        self._context, self._client = context, context.client
        self._renderer = renderer
        self._records = Records(context.client, context.settings.namespace)
        self._waiting: WorkQueue[Key] = WorkQueue(lambda key: key.namespace, per_lane=1)
        self._expired: WorkQueue[Key] = WorkQueue()
        selection = Selection(SECRETS, fields=f"type={REQUEST}", metadata_only=True)
        self._requests: Store = context.informers.informer(selection, trim=_summarize)
        self._requests.subscribe(self._changed)
        context.run_queue(
            "stack-requests", self._waiting, self._answer, everything=tuple, workers=_AT_ONCE
        )
        context.run_queue(
            "stack-requests-expiry", self._expired, self._expire, everything=tuple, workers=1
        )

    def _changed(self, key: Key, _: Object | None, new: Object | None) -> None:
        if new:
            self._expired.add_after(key, _LIFETIME)
            if new["is_waiting"] and self._waiting.depth(key.namespace) < _WAITING_PER_NAMESPACE:
                self._waiting.add(key)

    async def _expire(self, key: Key) -> None:
        """Its command was killed."""
        if request := self._requests.objects.get(key):
            await self._client.delete(SECRETS, key, uid=request["uid"])

    async def _answer(self, key: Key) -> None:
        secret = await self._client.get(SECRETS, key)
        if not secret or secret["type"] != REQUEST or is_deleting(secret) or not is_waiting(secret):
            return
        metadata = secret["metadata"]
        with ignoring(HTTPStatus.NOT_FOUND):
            taken = {"resourceVersion": metadata["resourceVersion"], "labels": {REQUEST: None}}
            await self._client.patch(SECRETS, key, {"metadata": taken})
            # A request gets one pass, so nothing that it reads is to bring another.
            current_request.set(None)
            patch = await asyncio.to_thread(answering, await self._answer_to(secret))
            await self._client.patch(SECRETS, key, {**patch, "metadata": {"uid": metadata["uid"]}})

    async def _answer_to(self, secret: Object) -> Answer:
        try:
            async with asyncio.timeout(WORK_SECONDS), AsyncExitStack() as closing:
                with as_problem():
                    await self._check_policy(secret)
                    question = Question.in_secret(secret)
                    host = _Host(self._client, self._context.shared(Clusters), closing)
                    resource, serving = await self._kind_of(question, host)
                    if question.given is None:
                        return Answer(tree=await self._tree(host, resource, question.key))
                    return Answer(preview=await self._diff(host, resource, serving, question))
        except TimeoutError:
            return Answer(problem=("TimedOut", f"the operator gave up after {WORK_SECONDS} s"))
        except Problem as problem:
            return Answer(problem=(problem.reason, problem.message))

    async def _check_policy(self, secret: Object) -> None:
        """Without it, whoever may create a Secret could ask about any instance beside it."""
        created = datetime.fromisoformat(secret["metadata"]["creationTimestamp"])
        refusal = f"the operator answers only while the admission policy {POLICY} is in force"
        for resource in (POLICIES, POLICY_BINDINGS):
            if (
                found := await self._client.get(resource, Key("", POLICY), metadata_only=True)
            ) is None:
                raise NeedsChange("NoAdmissionPolicy", f"{refusal}, and it is missing")
            if (
                created
                < datetime.fromisoformat(found["metadata"]["creationTimestamp"]) + _POLICY_DELAY
            ):
                raise NeedsChange("NoAdmissionPolicy", f"{refusal}, and it is too new: try again")
        namespace = Key.of(secret).namespace
        forged = SECRETS.new(Key(namespace, POLICY), metadata={"labels": {REQUEST: "forged"}})
        try:
            path = SECRETS.collection_path(namespace)
            await self._client.request("POST", path, params={"dryRun": "All"}, body=forged)
        except ApiError as error:
            if f"ValidatingAdmissionPolicy '{POLICY}'" in error.message:
                return
        raise NeedsChange("NoAdmissionPolicy", f"{refusal}, and the API server does not enforce it")

    async def _kind_of(self, question: Question, host: DirectCluster) -> tuple[Resource, Serving]:
        await host.discovery.refresh()
        for resource in host.discovery.resources:
            if (resource.group, resource.plural) == (question.group, question.plural):
                serving = await Serving.find(self._records, GVK(resource.kind, resource.group, ""))
                # A right in one namespace proves nothing about an object that has none.
                if serving and resource.namespaced:
                    found = await host.discovery.resolve(serving.gvk.api_version, resource.kind)
                    return found or resource, serving
                break
        name = f"{question.plural}.{question.group}".rstrip(".")
        raise NeedsChange("NotConfigured", f"no StackConfiguration serves {name} in a namespace")

    async def _tree(self, host: DirectCluster, resource: Resource, key: Key) -> Node:
        kinds = await lock.owners(self._client)

        def is_open(cluster: DirectCluster, obj: Object) -> bool:
            is_near = cluster is host and Key.of(obj).namespace == key.namespace
            return is_near and GVK.of(obj).name in kinds

        tree = Tree(host, self._records.namespace, is_open, only_in=key.namespace)
        return await tree.of(await read_root(host, resource, key))

    async def _diff(
        self, host: DirectCluster, resource: Resource, serving: Serving, question: Question
    ) -> Preview:
        assert question.given
        live = await self._client.get(resource, question.key) or {}
        if bool(live) != (question.verb == "patch"):
            raise NeedsChange("Conflict", "it has just been created or deleted: try again")
        version = str(question.given.get("apiVersion")).rpartition("/")[2]
        serving.check_version(GVK(resource.kind, resource.group, version))
        given = {**question.given, "apiVersion": resource.api_version, "kind": resource.kind}
        with hiding_values_of(given):
            instance = await as_applied(given, live, host, None)
        instance["metadata"]["uid"] = dig(live, "metadata", "uid", default=NO_UID)
        slots = await open_slots(host, self._records, instance)
        applied = slots[0].notes.revision
        return await DryRun(
            host=host,
            records=self._records,
            instance=instance,
            live=live,
            slots=slots,
            revision=serving.next_revision(applied),
            applied=serving.revisions.get(applied or ""),
            permissions=Permissions.of(serving.spec, self._records.namespace),
            secrets_in=serving.configuration.namespace,
            renderer=self._renderer,
        ).run()


def _summarize(secret: Object) -> Object:
    return {"uid": secret["metadata"]["uid"], "is_waiting": is_waiting(secret)}
