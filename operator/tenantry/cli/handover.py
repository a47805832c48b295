"""`tenantry hand-over`: writes an administrator's consent."""

import re

from tenantry.apply import handover
from tenantry.kube import connection
from tenantry.kube.client import Client
from tenantry.kube.problems import NeedsChange

_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


async def allow(
    namespace: str,
    kept_for: str,
    operator_namespace: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    if kept_for != handover.UNKNOWN and not _UID.fullmatch(kept_for):
        message = f"--from takes a namespace's UID or {handover.UNKNOWN}, not {kept_for!r}"
        raise NeedsChange("Invalid", message)
    async with Client(await connection.from_environment(kubeconfig, context)) as client:
        await handover.allow(client, operator_namespace, namespace, kept_for)
