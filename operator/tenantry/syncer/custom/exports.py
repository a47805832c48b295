"""Brings into the tenant what the host has made for a custom resource, such as its password."""

from collections.abc import Iterator

from tenantry.api.workloads import CustomResource
from tenantry.apply.objects.ownership import OWNER_LABEL
from tenantry.kube.kinds import CONFIG_MAPS, SECRETS, SERVICES
from tenantry.kube.objects import DNS_NAME, Key, Object, Resource, dig, only
from tenantry.syncer.custom.translate import values_at
from tenantry.syncer.tenant.config import FROM_HOST, Refused
from tenantry.syncer.tenant.tenant import Tenant

_KINDS = {resource.kind: resource for resource in (SECRETS, CONFIG_MAPS, SERVICES)}
# Other people's objects are not watched, since that would mean every Secret of the host.
_WHILE_MISSING_SECONDS, _RECHECK_SECONDS = 5, 60
_SECRET_TYPES = ("kubernetes.io/tls", "kubernetes.io/basic-auth", "kubernetes.io/dockerconfigjson")


class _Exported(dict[Key, dict[tuple[Resource, Key], str]]):
    """For each custom resource, by its UID, what the tenant may use of the host's, with its UID."""


async def export(tenant: Tenant, obj: Object, live: Object, rules: CustomResource) -> float | None:
    """`live` is the copy of `obj`. Returns when to look again."""
    if not rules.exports:
        return None
    found, is_whole = {}, True
    for resource, name in _names(live, rules):
        key = Key(Key.of(obj).namespace, name)
        made = await tenant.host.client.get(resource, tenant.config.host_key(key))
        # The tenant may choose the name, and must get nothing else that has it.
        if made and _is_made_for(made, live):
            found[resource, key] = made
        else:
            is_whole = False
    uids = {(r, Key.of(made)): made["metadata"]["uid"] for (r, _), made in found.items()}
    tenant.state(_Exported)[_owner_key(obj)] = uids
    for (resource, key), made in found.items():
        await _show(tenant, resource, key, made, obj)
    return _RECHECK_SECONDS if is_whole and found else _WHILE_MISSING_SECONDS


def forget(tenant: Tenant, obj: Object) -> None:
    """The tenant's garbage collector removes what was shown."""
    tenant.state(_Exported).pop(_owner_key(obj), None)


def beyond_policies(resource: Resource, rules: CustomResource) -> list[str]:
    """The warning for a namespace that has both such an object and a NetworkPolicy."""
    message = (
        f"NetworkPolicies here do not select the pods that the host runs for a {resource.kind};"
        " to keep pods from it, close their egress"
    )
    return [message] * any(wanted.kind == SERVICES.kind for wanted in rules.exports)


def is_provided(tenant: Tenant, on_host: tuple[Resource, Key]) -> bool:
    return any(on_host in uids for uids in tenant.state(_Exported).values())


async def is_exported(tenant: Tenant, resource: Resource, obj: Object) -> bool:
    """Whether a pod can use the host's own object of that name, in place of a copy."""
    if not dig(obj, "metadata", "labels", FROM_HOST):
        return False
    tenant.check_is_held()  # Only its passes find out what is exported.
    key = Key.of(obj)
    hosts = await tenant.host.client.get(resource, tenant.config.host_key(key), metadata_only=True)
    if hosts and hosts["metadata"]["uid"] in (
        uids.get((resource, Key.of(hosts))) for uids in tenant.state(_Exported).values()
    ):
        return True
    # A copy would take the name from whoever on the host is about to make it again.
    message = f"it has the label {FROM_HOST}, and the host has not provided it"
    raise Refused(message, "NotProvided", _WHILE_MISSING_SECONDS)


def _owner_key(obj: Object) -> Key:
    return Key(obj["kind"], obj["metadata"]["uid"])


def _names(live: Object, rules: CustomResource) -> Iterator[tuple[Resource, str]]:
    for wanted in rules.exports:
        for value in values_at(live, wanted.field):
            name = f"{value.get('name') if isinstance(value, dict) else value}{wanted.suffix}"
            if DNS_NAME.fullmatch(name):
                yield _KINDS[wanted.kind], name


def _is_made_for(made: Object, live: Object) -> bool:
    """By an operator, or by a stack."""
    owners = [owner["uid"] for owner in dig(made, "metadata", "ownerReferences", default=[])]
    return live["metadata"]["uid"] in (*owners, dig(made, "metadata", "labels", OWNER_LABEL))


async def _show(tenant: Tenant, resource: Resource, key: Key, made: Object, owner: Object) -> None:
    present = await tenant.client.get(resource, key)
    if present and not dig(present, "metadata", "labels", FROM_HOST):
        message = f"it cannot provide the {resource.kind} {key.name}, since that name is taken here"
        raise Refused(message, "NameTaken", _RECHECK_SECONDS)
    content = _content(resource, made, tenant)
    address = dig(content, "spec", "clusterIP")
    if present and (address or None) not in (None, dig(present, "spec", "clusterIP")):
        await tenant.client.delete_object(resource, present)
        present = None
    reference = only(owner, "apiVersion", "kind") | only(owner["metadata"], "name", "uid")
    metadata = {"labels": {FROM_HOST: "true"}, "ownerReferences": [reference]}
    await tenant.keep(resource, resource.new(key, metadata=metadata, **content), present)


def _content(resource: Resource, made: Object, tenant: Tenant) -> Object:
    if resource == SERVICES:
        spec = made["spec"]
        if spec["type"] == "ExternalName":
            return {"spec": only(spec, "type", "externalName")}
        if spec["clusterIP"] == "None":
            raise Refused(f"the Service {Key.of(made).name} is headless, and cannot be provided")
        ports = [only(port, "name", "protocol", "appProtocol", "port") for port in spec["ports"]]
        # In a range of its own, the tenant's DNS gives the host's address anyway.
        return {
            "spec": {"ports": ports} | only(spec if tenant.config.shares_range else {}, "clusterIP")
        }
    kind = {"type": made["type"]} if made.get("type") in _SECRET_TYPES else {}
    return only(made, "data", "binaryData") | kind
