"""How a command gets a tree or a diff for a user who may not read the operator's records."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from http import HTTPStatus

from tenantry.api.lock import LOCKS
from tenantry.api.stackconfiguration import CONFIGURATIONS
from tenantry.clusters.cluster import Cluster
from tenantry.kube import clock
from tenantry.kube.kinds import CONFIG_MAPS, SECRETS
from tenantry.kube.objects import Key, Object, Resource, dig, in_namespace
from tenantry.kube.problems import ApiError, NeedsChange, Problem, Transient
from tenantry.kube.rest.client import Client
from tenantry.stacks.preview.files import Files
from tenantry.stacks.preview.findings.objects import about, title_of
from tenantry.stacks.preview.findings.results import Answer, Node, Preview
from tenantry.stacks.preview.kubectl_apply import as_applied
from tenantry.stacks.preview.request import WORK_SECONDS, Question, answer_in, is_waiting
from tenantry.stacks.spec.plan import GVK

_REVIEWS = Resource(
    "authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False
)
_TAKEN_WITHIN = 20
_POLL_SECONDS = 0.2


async def may_read_records(client: Client, home: str) -> bool:
    return await may(client, "get", SECRETS, home)


async def may_read_configurations(client: Client, home: str) -> bool:
    """With their records."""
    needed = ((SECRETS, home), (CONFIGURATIONS, home), (LOCKS, ""))
    return all(await asyncio.gather(*(may(client, "get", *what) for what in needed)))


async def ask_for_tree(client: Client, resource: Resource, key: Key) -> Node:
    answer = await _ask(client, resource, Question("get", resource.group, resource.plural, key))
    assert answer.tree
    return answer.tree


async def ask_for_previews(
    host: Cluster, files: Files, namespace: str
) -> AsyncIterator[Preview | Problem]:
    if files.configurations:
        cause = "a StackConfiguration's diff needs the right to read the operator's records"
        raise NeedsChange("Forbidden", f"give only instances: {cause}")
    unused = [title_of(o) for o in files.others if o["kind"] in (SECRETS.kind, CONFIG_MAPS.kind)]
    for instance in (in_namespace(instance, namespace) for instance in files.instances):
        try:
            with about(instance):
                preview = await _ask_for_preview(host, instance)
        except Problem as problem:
            yield problem
            if problem.reason == "NoAnswer":
                return
            continue
        if unused:
            preview.notes.append(
                f"The operator reads the cluster, not {', '.join(unused)} as given."
            )
            unused = []
        yield preview


async def _ask_for_preview(host: Cluster, instance: Object) -> Preview:
    gvk, key = GVK.of(instance), Key.of(instance)
    if (resource := await host.discovery.resolve(gvk.api_version, gvk.kind)) is None:
        raise NeedsChange("UnknownKind", f"the cluster does not serve {gvk}")
    live = await host.client.get(resource, key)
    # With the user's own rights first, since the operator would hide the values in a refusal.
    await as_applied(instance, live or {}, host, None)
    question = Question("patch" if live else "create", gvk.group, resource.plural, key, instance)
    answer = await _ask(host.client, resource, question)
    assert answer.preview
    return answer.preview


async def may(client: Client, verb: str, resource: Resource, namespace: str) -> bool:
    what = {"group": resource.group, "resource": resource.plural, "namespace": namespace}
    spec = {"resourceAttributes": {**what, "verb": verb}}
    review = await client.create(_REVIEWS, _REVIEWS.new(Key("", ""), spec=spec))
    return bool(dig(review, "status", "allowed"))


async def _ask(client: Client, resource: Resource, question: Question) -> Answer:
    if not resource.namespaced:
        message = f"{resource.kind} has no namespace, so this needs an administrator's rights"
        raise NeedsChange("Forbidden", message)
    key = Key.of(secret := question.to_secret())
    try:
        await _submit(client, secret)
        answer = await _wait_for_answer(client, key)
    finally:
        # By its name, since Ctrl-C may have cut off the reply. The operator deletes what is left.
        with suppress(Problem):
            await client.request("DELETE", SECRETS.path(key))
    if answer.problem:
        raise NeedsChange(*answer.problem)
    return answer


async def _submit(client: Client, secret: Object) -> None:
    try:
        await client.create(SECRETS, secret)
    except ApiError as error:
        if error.code != HTTPStatus.FORBIDDEN:
            raise
        message = "you may neither read the operator's records nor ask the operator"
        raise NeedsChange("Forbidden", f"{message}: {error.message}") from None


async def _wait_for_answer(client: Client, key: Key) -> Answer:
    began = clock.monotonic()
    while secret := await client.get(SECRETS, key):
        if answer := answer_in(secret):
            return answer
        waited = clock.monotonic() - began
        if is_waiting(secret) and waited > _TAKEN_WITHIN:
            cause = "it is not running, is busy, or is older than this command"
            raise Transient("NoAnswer", f"no operator has answered in {_TAKEN_WITHIN} s: {cause}")
        if waited > _TAKEN_WITHIN + WORK_SECONDS:
            break
        await asyncio.sleep(_POLL_SECONDS)
    raise Transient("NoAnswer", "the operator has not finished its answer: try again")
