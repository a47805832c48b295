"""A pod's tokens: issued by the tenant, bound to the pod, and kept in a Secret beside its copy."""

from datetime import datetime
from http import HTTPStatus

from tenantry.apply.objects.pods import has_ended
from tenantry.controller.requeue import requeue_after
from tenantry.kube.durations import now, seconds_since, timestamp
from tenantry.kube.kinds import PODS, SECRETS, SERVICE_ACCOUNTS
from tenantry.kube.objects import Key, Object, Resource, encode_data, only
from tenantry.kube.problems import ApiError
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.pods.spec import token_requests, token_secret_name
from tenantry.syncer.tenant.config import Refused
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.tenant import Tenant

TOKENS = Resource("tenantry.dev/v1", "Tokens", "tokens")
"""Only a kind of work, under the key that `tokens_key` gives."""
RENEW_AT = "tenantry.dev/renew-at"
"""Only the Secret with a pod's tokens has it."""
# The kubelet takes up to two minutes to pass a change on, and a token may last only ten.
_RENEWED_AFTER_SHARE = 0.5
_LARGEST_SECRET = 2**20


class Tokens(SyncedKind):
    resource = TOKENS
    selector = None
    follows = PODS

    def copy_changed(self, tenant: Tenant, old: Copy | None, new: Copy | None) -> None:
        if old and (not new or new.uid != old.uid):
            tenant.enqueue(TOKENS, tokens_key(old))
        if new:
            secret = SECRETS, Key(new.key.namespace, token_secret_name(new.source_uid))
            if secret in new.references and not tenant.copies.get(*secret):
                tenant.enqueue(TOKENS, tokens_key(new))

    async def run_pass(self, tenant: Tenant, key: Key) -> None:
        name, _, uid = key.name.partition("/")
        pod_key = Key(key.namespace, name)
        async with tenant.lock(PODS, pod_key):
            secret, copy = _secret(tenant, key.namespace, uid), tenant.copy_of(PODS, pod_key)
            if copy is None or copy.source_uid != uid:
                await tenant.discard(secret)
            elif has_ended(copy.obj):
                pass
            elif (left := _seconds_left(secret)) > 0:
                requeue_after(left)
            elif (pod := await tenant.read(PODS, pod_key)) and pod["metadata"]["uid"] == uid:
                try:
                    await ensure_tokens(tenant, pod)
                except Refused as refusal:
                    await tenant.warn(PODS, pod, refusal.reason, refusal.message)
                    raise


def tokens_key(copy: Copy) -> Key:
    """From the copy of a pod, or from the Secret with its tokens."""
    return Key(copy.source.namespace, f"{copy.source.name}/{copy.source_uid}")


async def ensure_tokens(tenant: Tenant, pod: Object) -> None:
    key, uid, requests = Key.of(pod), pod["metadata"]["uid"], token_requests(pod)
    if not requests or _seconds_left(_secret(tenant, key.namespace, uid)) > 0:
        return
    account = Key(key.namespace, pod["spec"]["serviceAccountName"])
    tokens, expiries, size = {}, [], 0
    for name, request in requests.items():
        spec = {
            "audiences": [request["audience"]] if request.get("audience") else [],
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": key.name, "uid": uid},
            **only(request, "expirationSeconds"),
        }
        path = f"{SERVICE_ACCOUNTS.path(account)}/token"
        try:
            issued = (await tenant.client.request("POST", path, body={"spec": spec}))["status"]
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            raise Refused(f"it can have no token: {error}", "NoToken", 10) from None
        tokens[name] = issued["token"].encode()
        if (size := size + len(tokens[name])) > _LARGEST_SECRET:
            raise Refused("its tokens together are larger than the 1 MiB that a Secret holds")
        expiries.append(datetime.fromisoformat(issued["expirationTimestamp"]))
    metadata = tenant.config.marks(key, uid)
    renewal = now() + (min(expiries) - now()) * _RENEWED_AFTER_SHARE
    metadata["annotations"][RENEW_AT] = timestamp(renewal)
    host_key = Key(tenant.config.host_namespace(key.namespace), token_secret_name(uid))
    secret = SECRETS.new(host_key, metadata=metadata, data=encode_data(tokens))
    await tenant.put(SECRETS, secret)


def _secret(tenant: Tenant, namespace: str, uid: str) -> Copy | None:
    key = Key(tenant.config.host_namespace(namespace), token_secret_name(uid))
    return tenant.copies.get(SECRETS, key)


def _seconds_left(secret: Copy | None) -> float:
    return -seconds_since(secret.note(RENEW_AT)) if secret and not secret.is_edited else 0
