"""Finds out what a stack needs, by rendering it as instances will, and by reading its templates."""

import asyncio
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

from tenantry.kube.conditions import first_few
from tenantry.kube.objects import Object, dig
from tenantry.kube.problems import NeedsChange, Problem
from tenantry.render.engines import helm_files
from tenantry.render.engines.helm_charts import Charts
from tenantry.render.engines.helm_files import Files
from tenantry.render.engines.registry import Engines, is_helm
from tenantry.render.request import Request
from tenantry.stacks.preview.findings.objects import NO_UID
from tenantry.stacks.scaffold import builtin, mentions
from tenantry.stacks.scaffold.needs import MANAGE, NAME, NAMESPACE, READ, VALUE, Needs
from tenantry.stacks.scaffold.origin import Origin, templates_in, unpacked
from tenantry.stacks.spec.plan import GVK
from tenantry.stacks.spec.rights import Right, beyond

_SAMPLES = {"boolean": True, "integer": 1, "number": 1, "array": [], "object": {}}
_BUILT_IN = {
    name
    for resource in builtin.KINDS.values()
    for name in (resource.api_version, f"{resource.api_version}/{resource.kind}")
}


@dataclass
class Survey:
    origin: Origin
    gvk: GVK
    engines: Engines
    values: Sequence[Object] = ()
    """From each file that was given."""
    api_versions: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)

    async def needs(self, engine: Object, schema: Object) -> Needs:
        request = self.request(engine)
        if is_helm(self.origin.engine):
            charts = Charts()
            try:
                return await self._of_chart(request, schema, charts)
            finally:
                await charts.close()
        return await self._of_templates(request)

    def request(self, engine: Object) -> Request:
        metadata = {"name": NAME, "namespace": NAMESPACE, "uid": NO_UID}
        return Request(
            source=self.origin.root,
            directory=self.origin.directory,
            instance={
                "apiVersion": self.gvk.api_version,
                "kind": self.gvk.kind,
                "metadata": {**metadata, "labels": {}, "annotations": {}},
                "spec": reduce(_merged, self.values, dict[str, Any]()),
            },
            namespace=NAMESPACE,
            options=engine,
            api_versions=(*sorted(_BUILT_IN), *self.api_versions),
        )

    async def _of_templates(self, request: Request) -> Needs:
        """Their author has named every kind that they can give, so each counts."""
        needs, specs = Needs(), [request.instance["spec"]]
        is_jinja = self.origin.engine == "jinja2"
        for sample in (VALUE, 1) if is_jinja else ():
            made_up: Object = {}
            for path in mentions.fields_in(self.origin.files):
                _fill(made_up, path, sample)
            specs.append(_merged(made_up, specs[0]))
        failures = []
        for spec in specs:
            try:
                needs |= await self._render(_with(request, spec))
            except Problem as failure:
                failures.append(failure)
        if len(failures) == len(specs):
            self._give_up(failures[0])
        if is_jinja or failures:
            for api_version, kind in mentions.kinds_in(self.origin.files):
                needs.add(api_version, kind, MANAGE, NAMESPACE)
        return needs

    async def _of_chart(self, request: Request, schema: Object, charts: Charts) -> Needs:
        files = unpacked(self.origin.files)
        try:
            # With the dependencies that the folder lacks.
            folder = (await charts.get(request.source, request.directory, helm2=False)).folder
            if not folder.is_relative_to(request.source):
                request = replace(request, source=folder, directory="")
                files = unpacked(helm_files.read(folder, folder))
            given = request.instance["spec"]
            request, needs, lacking = await self._with_required(request, schema, files)
        except Problem as failure:
            self._give_up(failure)
            return await self._with_mentioned(Needs(), None, files)
        if lacking:
            self.notes.append(f"An instance has to set {first_few(lacking)}.")
        needs = await self._with_mentioned(needs, request, files)
        for spec in [spec for spec in ({}, *self.values) if spec != given]:
            with suppress(Problem):
                _, other, _ = await self._with_required(_with(request, spec), schema, files)
                # The values may have been given in order to take rights away.
                gained = beyond(other.cluster.rights, needs.cluster.rights)
                if gained or (needs | other).beyond_edit != needs.beyond_edit:
                    self._note_lack(needs, other, "Without all the values that you gave")
                else:
                    needs |= other
        for api in sorted(filter(_is_custom, mentions.apis_in(templates_in(files)))):
            with suppress(Problem):
                served = (*request.api_versions, api)
                other = await self._render(replace(request, api_versions=served))
                # A case that may never come must not decide who can use the stack.
                if other.reach > needs.reach:
                    advice = f": add --api-versions {api}"
                    self._note_lack(needs, other, f"Where {api} is served", advice)
                else:
                    needs |= other
        return needs

    async def _with_required(
        self, request: Request, schema: Object, files: Files
    ) -> tuple[Request, Needs, list[str]]:
        """Makes up the values that a chart refuses to go without, and names them."""
        spec, defaults = deepcopy(request.instance["spec"]), self.origin.map_in("values.yaml")
        demanded = _demanded_by(schema, _merged(defaults, spec), [])
        lacking = [".".join(path) for path, sample in demanded if _fill(spec, path, sample)]
        required = list(mentions.required_in(templates_in(files)))
        while True:
            try:
                return _with(request, spec), await self._render(_with(request, spec)), lacking
            except NeedsChange as failure:
                said = (path for words, path in required if words and words in failure.message)
                if not (path := next((path for path in said if _fill(spec, path, VALUE)), None)):
                    raise
                lacking.append(".".join(path))

    async def _with_mentioned(self, needs: Needs, request: Request | None, files: Files) -> Needs:
        """What `edit` allows is given freely, and more only if the chart is seen to use it."""
        templates, optional = templates_in(files), Needs()
        for api_version, kind in mentions.kinds_in(templates):
            optional.add(api_version, kind, MANAGE, NAMESPACE)
        needs.home.rights |= optional.home.rights - _of_kinds_beyond_edit(optional)
        with_values = templates | {n: t for n, t in files.items() if n.endswith("values.yaml")}
        for lookup in mentions.lookups_in(with_values):
            reading = Needs(defined=needs.defined)
            namespace = NAMESPACE if lookup.namespace is None else lookup.namespace
            reading.add(lookup.api_version, lookup.kind, READ, namespace)
            is_harmless = not (reading.cluster.rights or beyond(reading.home.rights, builtin.EDIT))
            if is_harmless or (request and await self._comes_to(lookup, request, files)):
                reading.causes = {f"a lookup of {cause}" for cause in reading.causes}
                needs |= reading
        return needs

    async def _comes_to(self, lookup: mentions.Lookup, request: Request, files: Files) -> bool:
        with tempfile.TemporaryDirectory(prefix="tenantry-chart-") as scratch:
            helm_files.write(Path(scratch), mentions.failing_at(lookup, files))
            try:
                await self._render(replace(request, source=Path(scratch), directory=""))
            except Problem:
                return True
        return False

    async def _render(self, request: Request) -> Needs:
        revisions = (1, 2) if is_helm(self.origin.engine) else (1,)
        renders = [self.engines.render(replace(request, revision=number)) for number in revisions]
        install, *upgrades = await asyncio.gather(*renders, return_exceptions=True)
        if isinstance(install, BaseException):
            raise install
        objects = []
        # With no cluster, an upgrade may fail for want of the passwords that the install drew.
        for rendered in (install, *upgrades):
            if not isinstance(rendered, BaseException):
                objects += [*rendered.crds, *rendered.objects, *rendered.hooks]
        return Needs.of(objects)

    def _note_lack(self, needs: Needs, other: Needs, case: str, advice: str = "") -> None:
        more = sorted(other.causes - needs.causes) or other.beyond_edit or ["in its roles"]
        self.notes.append(f"{case}, it would need more rights ({first_few(more)}){advice}.")

    def _give_up(self, failure: Problem) -> None:
        if self.values:
            raise NeedsChange(failure.reason, f"it does not render with those values: {failure}")
        self.notes.append(
            f"It does not render with no values and no cluster ({failure}). So its rights are"
            " only guessed from the kinds that its templates name, and it may grant none: run init"
            " again with -f VALUES."
        )


def _of_kinds_beyond_edit(needs: Needs) -> set[Right]:
    kinds = {right[:2] for right in beyond(needs.home.rights, builtin.EDIT)}
    return {right for right in needs.home.rights if right[:2] in kinds}


def _is_custom(api: str) -> bool:
    group = api.partition("/")[0]
    return "." in group and all(group != resource.group for resource in builtin.KINDS.values())


def _with(request: Request, spec: Object) -> Request:
    return replace(request, instance={**request.instance, "spec": spec})


def _merged(base: Object, over: Object) -> Object:
    merged = dict(base)
    for name, value in over.items():
        are_maps = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = _merged(base[name], value) if are_maps else value
    return merged


def _demanded_by(schema: Object, values: Any, path: list[str]) -> Iterator[tuple[list[str], Any]]:
    for name, child in schema.get("properties", {}).items():
        value = dig(values, name)
        if value is None and name in schema.get("required", ()):
            if not child.get("required"):
                sample = _SAMPLES.get(child.get("type"), VALUE)
                yield [*path, name], child.get("enum", [child.get("minimum", sample)])[0]
        elif not isinstance(value, dict):
            continue
        yield from _demanded_by(child, value, [*path, name])


def _fill(values: Object, path: list[str], sample: Any) -> bool:
    """Whether there was room for it."""
    for name in path[:-1]:
        if not isinstance(values := values.setdefault(name, {}), dict):
            return False
    if is_free := path[-1] not in values:
        values[path[-1]] = deepcopy(sample)
    return is_free
