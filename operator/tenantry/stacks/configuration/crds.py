"""The CRD that follows a kind's live one, refused if it would harm the instances."""

from tenantry.api.stackconfiguration import CONFIGURATIONS
from tenantry.apply.inventory import Inventory
from tenantry.apply.objects import refusals
from tenantry.apply.objects.changes import Ref
from tenantry.apply.target import Target, dry_run
from tenantry.kube.conditions import find_condition, first_few
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.problems import ApiError, NeedsChange
from tenantry.stacks.configuration.schema_check import SchemaCheck
from tenantry.stacks.records.adoption import is_owned_by_a
from tenantry.stacks.spec.crd import crd_for, gvk_of
from tenantry.stacks.spec.plan import GVK, KindSchema

# Only for a kind that no controller watches.
_RECHECK_SECONDS = 300


async def next_crd(
    host: Target, gvk: GVK, schema: KindSchema, inventory: Inventory, check: SchemaCheck
) -> Object:
    """`inventory` is the configuration's. Nothing here writes."""
    key = Key.of(crd_for(gvk, schema))
    await _check_plural(host, gvk, key, inventory)
    live = await host.client.get(CRDS, key)
    wanted = crd_for(gvk, schema, live)
    is_listed = inventory.has_existed(CRDS, key)
    if not live or is_deleting(live) or not (is_listed or is_owned_by_a(CONFIGURATIONS.kind, live)):
        return wanted  # Whatever is in its way is for the applier to refuse.
    if (other := gvk_of(live)).name != gvk.name:
        message = f"{gvk}: the CRD {key} is that of {other.kind}, so give it another plural"
        raise NeedsChange("InvalidConfiguration", message)
    if _status(live, "Established") == "True":
        try:
            # As the server would store it, and only a sound schema is held against instances.
            stored = await dry_run(host.client, CRDS, wanted)
        except ApiError as error:
            raise refusals.explain(Ref.to(CRDS, key), error) from None
        if found := await check.invalidated(live, {**wanted, "spec": stored["spec"]}):
            names = first_few([f"{instance} ({faults})" for instance, faults in found.items()])
            message = f"{gvk.kind}: the new schema waits until these are mended or deleted: {names}"
            raise NeedsChange("SchemaInvalidatesInstances", message, retry_in=_RECHECK_SECONDS)
    return wanted


async def _check_plural(host: Target, gvk: GVK, wanted: Key, inventory: Inventory) -> None:
    """A CRD cannot be renamed, and pruning the old one would take its instances."""
    known = {entry.key for entry in inventory.having(gvk.name)}
    known |= {Key("", r.qualified_name) for r in host.discovery.versions(gvk.group, gvk.kind)}
    for key in sorted(known - {wanted}):
        if (crd := await host.client.get(CRDS, key)) and not _was_never_served(crd):
            plural = crd["spec"]["names"]["plural"]
            message = (
                f"{gvk} exists as the CRD {key}, which cannot be renamed: set plural: {plural}"
            )
            raise NeedsChange("InvalidConfiguration", message)


def _was_never_served(crd: Object) -> bool:
    return _status(crd, "NamesAccepted") == "False" and _status(crd, "Established") != "True"


def _status(crd: Object, condition: str) -> str:
    return str(dig(find_condition(crd, condition), "status"))
