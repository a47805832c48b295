"""The user and group of a control plane's pods. OpenShift gives each namespace its own."""

import re

from tenantry.kube.kinds import NAMESPACES
from tenantry.kube.objects import Key, dig
from tenantry.kube.problems import NotYet
from tenantry.manager.context import ControllerContext
from tenantry.tenants.provisioners.protocol import NON_ROOT

_USERS, _GROUPS = "openshift.io/sa.scc.uid-range", "openshift.io/sa.scc.supplemental-groups"


async def user_in(context: ControllerContext, root: str) -> tuple[int, int]:
    """Left out, they would be filled in by only some of OpenShift's constraints."""
    if not context.discovery.versions("security.openshift.io", "SecurityContextConstraints"):
        return NON_ROOT
    namespace = await context.client.get(NAMESPACES, Key("", root), metadata_only=True)
    notes = dig(namespace, "metadata", "annotations", default={})
    user, group = (re.match(r"\d+", notes.get(name, "")) for name in (_USERS, _GROUPS))
    if user is None:
        message = f"the host has not given the namespace {root} its range of users yet"
        raise NotYet("Starting", message, retry_in=1)
    return int(user[0]), int((group or user)[0])
