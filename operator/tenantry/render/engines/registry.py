"""Which engine serves a request, and how many programs may render at once."""

import os
from dataclasses import replace
from pathlib import Path

from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange
from tenantry.render.engines import helm, kustomize, plain
from tenantry.render.engines.helm_charts import Charts
from tenantry.render.engines.jinja import JinjaEngine
from tenantry.render.fair_limiter import FairLimiter
from tenantry.render.request import Rendered, Request

ENGINE_TYPES = ("jinja2", "helm", "helm2", "helm3", "kustomize", "yaml")
_AT_ONCE = 4
_AT_ONCE_PER_FLOW = 2


def is_helm(engine_type: str) -> bool:
    return engine_type in ("helm", "helm2", "helm3")


class Engines:
    def __init__(self, *, shows_values: bool = False) -> None:
        self._shows_values = shows_values
        self._jinja = JinjaEngine()
        self._charts = Charts()
        self._limiter = FairLimiter(at_once=_AT_ONCE, per_flow=_AT_ONCE_PER_FLOW)

    async def render(self, request: Request) -> Rendered:
        request = replace(request, shows_values=self._shows_values)
        engine_type = request.options.get("type", "")
        if engine_type not in ENGINE_TYPES:
            message = f"there is no engine {engine_type!r}: use one of {', '.join(ENGINE_TYPES)}"
            raise NeedsChange("UnknownEngine", message)
        if engine_type == "jinja2":
            return await self._jinja.render(request)
        async with self._limiter.slot(request):
            if is_helm(engine_type):
                return await helm.render(request, self._charts)
            if engine_type == "kustomize":
                return await kustomize.render(request)
            return await plain.render(request)

    async def crds(self, request: Request) -> list[Object]:
        """Those in `crds/` of a chart and its enabled subcharts. No template is rendered."""
        if not is_helm(request.options.get("type", "")):
            return []
        async with self._limiter.slot(request):
            return await helm.crds(replace(request, shows_values=self._shows_values), self._charts)

    async def evaluate(
        self, templates: Object, instance: Object, *, is_yaml: bool = False
    ) -> Object:
        """Jinja2 from a configuration: by name, each one's value or documents, or its Problem."""
        request = Request(
            source=Path(os.devnull),
            directory="",
            instance=instance,
            namespace=instance["metadata"]["namespace"],
            options={"templates": templates},
            kind=f"{instance['kind']}.{instance['apiVersion']}",
            shows_values=self._shows_values,
        )
        return await self._jinja.evaluate(request, is_yaml=is_yaml)

    async def close(self) -> None:
        try:
            await self._jinja.close()
        finally:
            await self._charts.close()
