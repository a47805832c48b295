"""kopf watches KubeVirts."""

from typing import Any

import kopf

from tenantry.kube.kinds import CRDS
from tenantry.kubevirt.api.names import KUBEVIRTS, MANAGED_BY, OPERATOR
from tenantry.manager.app import App

from .feed import feed


def register(app: App) -> None:
    feed(app, KUBEVIRTS)

    @kopf.on.startup(id="skip-kubevirts-crds")
    async def skip_crds(settings: kopf.OperatorSettings, **_: Any) -> None:
        """kopf reads each CRD whole, and discovery again at each change. An install's are 4 MB."""
        crds = CRDS.api_version, CRDS.plural
        settings.watching.label_selectors[crds] = f"{MANAGED_BY}!={OPERATOR}"
