"""Takes a tenant's workloads off the host, without asking its API, which has stopped by then."""

from tenantry.api.wellknown import KEEPS_AWAKE, SYNCED_LABEL
from tenantry.clusters.copies.custom import custom_copies_in
from tenantry.clusters.copies.marks import HostCopy, outline_of
from tenantry.kube import kinds
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import Client, Selection

LAST_GRACE = 30
"""Some charts ask for a week, which is not for the pods of a deleted tenant to take."""
FINALIZER = "tenantry.dev/host-claim"
"""Holds a tenant's claim until its deletion has been noted on the copy."""
NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"


async def stop_pods(
    client: Client, root: str, longest_grace: int | None = None, *, spare_work: bool = False
) -> list[Key]:
    """Returns the ones that still run. Those that have ended stay, with their logs."""
    pods = await _copies(client, kinds.PODS, root, NOT_ENDED)
    for pod in pods:
        if not is_deleting(pod) and not (spare_work and KEEPS_AWAKE in pod["metadata"]["labels"]):
            own = pod["spec"]["terminationGracePeriodSeconds"]
            grace = None if longest_grace is None else min(own, longest_grace)
            await client.delete(kinds.PODS, Key.of(pod), uid=pod["metadata"]["uid"], grace=grace)
    return list(map(Key.of, pods))


async def claims_of(client: Client, root: str) -> list[HostCopy]:
    claims = await _copies(client, kinds.CLAIMS, root)
    return [HostCopy.of(kinds.CLAIMS, claim) for claim in claims if not is_deleting(claim)]


async def remove_namespaces(client: Client, root: str) -> list[Key]:
    """Returns the ones that have not gone yet. Raises if one holds somebody else's data."""
    namespaces = await _copies(client, kinds.NAMESPACES, root)
    strangers: list[Key] = []
    for namespace in namespaces:
        if not is_deleting(namespace) and await _remove_custom_copies(client, namespace):
            claims = await claims_in(client, Key.of(namespace).name)
            if others := [key for key, owner in claims.items() if owner != root]:
                strangers += others
            else:
                await client.delete_object(kinds.NAMESPACES, namespace)
    if strangers:
        namespace_name, name = strangers[0].namespace, strangers[0].name
        message = (
            f"the claim {strangers[0]} is not the tenant's, and would go with that namespace;"
            f" save its data and run `kubectl delete pvc {name} -n {namespace_name}`"
        )
        raise NotYet("ForeignClaim", message, retry_in=5)
    return list(map(Key.of, namespaces))


async def _remove_custom_copies(client: Client, namespace: Object) -> bool:
    """Whether all have gone. Their controllers then have removed what they had made, or kept it."""
    copies = await custom_copies_in(client, namespace)
    for resource, copy in copies:
        await client.delete_object(resource, copy)
    return not copies


async def claims_in(client: Client, namespace: str) -> dict[Key, str | None]:
    """With the root of the tenant that each is a copy for. A pod's ephemeral ones do not count."""
    found: dict[Key, str | None] = {}

    def note(claim: Object) -> None:
        owners = dig(claim, "metadata", "ownerReferences", default=[])
        if not is_deleting(claim) and not any(owner["kind"] == "Pod" for owner in owners):
            found[Key.of(claim)] = dig(claim, "metadata", "labels", SYNCED_LABEL)

    await client.scan(Selection(kinds.CLAIMS, namespace, metadata_only=True), note)
    return found


async def _copies(client: Client, resource: Resource, root: str, fields: str = "") -> list[Object]:
    """In outline, since the tenant chooses their size."""
    return await client.list(
        Selection(resource, "", f"{SYNCED_LABEL}={root}", fields),
        trim=lambda obj: outline_of(obj) if HostCopy.of(resource, obj).root == root else None,
    )
