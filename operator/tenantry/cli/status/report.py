"""`tenantry status`: prints what was found, and gives the verdict as an exit status."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from tenantry.api.lease import Table, share_of
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.api.wellknown import NATIVE
from tenantry.cli.status.leftovers import LeftBehind, find_left
from tenantry.cli.status.objects import Census, take_census
from tenantry.cli.status.replicas import Operators, find_operators
from tenantry.cli.terminal.output import print_note, print_table
from tenantry.kube.conditions import printable
from tenantry.kube.kinds import NAMESPACES
from tenantry.kube.objects import Key
from tenantry.kube.problems import ApiError, NeedsChange
from tenantry.kube.rest import connection
from tenantry.kube.rest.client import Client

_WELL, _AMISS, _UNKNOWN = 0, 1, 2
_TENANT = VIRTUAL_CLUSTERS.kind
_ROLES = {True: "Leader", False: "Standby", None: "Replica"}


async def print_status(
    namespace: str | None,
    operator_namespace: str,
    kubeconfig: str | None,
    context: str | None,
    *,
    by_replica: bool,
) -> int:
    async with Client(await connection.from_environment(kubeconfig, context)) as client:
        if namespace:
            await _check_exists(client, namespace)
        operators = await find_operators(client, operator_namespace)
        census = await take_census(client, namespace or "")
        left = await find_left(client, namespace or "", operator_namespace)
    print(f"Cluster:      {client.connection.server}")
    _print_operators(operators, operator_namespace)
    _print_shares(operators.table, census, by_replica=by_replica)
    _print_census(census)
    _print_left(left)
    for gap in (*operators.gaps, *census.gaps, *census.notes, *left.notes):
        print_note(f"warning: {gap}")

    if operators.faults or census.is_amiss or not (operators.leaders or operators.gaps):
        return _AMISS
    return _WELL if operators.leaders and not census.gaps else _UNKNOWN


async def _check_exists(client: Client, namespace: str) -> None:
    """Or a typo would pass for a namespace in which all is well."""
    with suppress(ApiError):  # Most users may not read namespaces.
        if await client.get(NAMESPACES, Key("", namespace), metadata_only=True) is None:
            raise NeedsChange("NotFound", f"there is no namespace {namespace}")


def _print_operators(operators: Operators, namespace: str) -> None:
    lines = []
    for replica in sorted(operators.replicas, key=lambda replica: not replica.leads):
        version = f", version {replica.version}" if replica.version else ""
        role = "Replica" if replica.shares and not replica.leads else _ROLES[replica.leads]
        lines.append((role, f"{replica.name}{version}"))
        if replica.leads:
            lines.append(("Controllers", replica.controllers or "none"))
    if not operators.leaders:
        nobody = (
            f"none found in {namespace} or on this machine;"
            " install the chart, or start one with `tenantry run` or `tenantry dev up`"
        )
        if operators.replicas:
            nobody = "none"
        lines.insert(0, ("Leader", "unknown" if operators.gaps else nobody))
    lines += [("Problem", fault) for fault in operators.faults]
    for title, text in lines:
        print(f"{title + ':':<13} {_one_line(text)}")


def _print_shares(table: Table, census: Census, *, by_replica: bool) -> None:
    if not table.entries:
        if by_replica:
            print_note("warning: --by-replica has nothing to list without leader election")
        return

    def holder(key: Key) -> str:
        entry = table.holder_of(share_of(key))
        return entry.identity if entry else "-"

    is_native = table.entries[table.leader].description.get("provisioner") == NATIVE
    tenants = [(holder(key) if is_native else table.leader, _TENANT, key) for key in census.tenants]
    instances = [(holder(key), kind, key) for kind, key in census.instances]
    counts = [Counter(name for name, _, _ in objects) for objects in (tenants, instances)]
    _print_rows(
        ("REPLICA", "SHARES", "TENANTS", "INSTANCES"),
        (
            (name, str(len(entry.shares)), *(str(count[name]) for count in counts))
            for name, entry in table.entries.items()
        ),
    )
    if by_replica:
        objects = sorted(tenants + instances)
        rows = ((name, f"{kind}/{key.name}", key.namespace or "-") for name, kind, key in objects)
        _print_rows(("REPLICA", "HAS", "NAMESPACE"), rows)


def _print_census(census: Census) -> None:
    _print_rows(
        ("KIND", "READY"), ((k, f"{census.ready[k]}/{n}") for k, n in census.totals.items())
    )
    for title, troubles in (("NOT READY", census.not_ready), ("WARNING", census.warnings)):
        columns = (title, "NAMESPACE", "REASON", "MESSAGE")
        rows = (
            (f"{t.kind}/{t.key.name}", t.key.namespace or "-", t.reason, t.message)
            for t in troubles
        )
        _print_rows(columns, rows)


def _print_left(left: LeftBehind) -> None:
    rows = ((item.what, item.namespace or "-", item.by, item.advice) for item in left.found)
    _print_rows(("LEFT BEHIND", "NAMESPACE", "BY", "ADVICE"), rows)


def _print_rows(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    if table := [dict(zip(columns, map(_one_line, row), strict=True)) for row in rows]:
        print()
        print_table(table)


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
