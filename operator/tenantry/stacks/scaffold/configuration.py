"""Makes all that a new stack needs: its StackConfiguration, its source and its roles."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from tenantry.api.stackconfiguration import CONFIGURATIONS
from tenantry.kube.kinds import SERVICES
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.problems import Problem
from tenantry.kube.schema import PRESERVE
from tenantry.render.engines import helm_files
from tenantry.render.engines.registry import Engines, is_helm
from tenantry.stacks.preview.files import Configuration
from tenantry.stacks.scaffold import builtin, mentions, names, packing, values_schema
from tenantry.stacks.scaffold.needs import Needs, Reach
from tenantry.stacks.scaffold.origin import Origin, read_files
from tenantry.stacks.scaffold.roles import Document, Roles
from tenantry.stacks.scaffold.survey import Survey
from tenantry.stacks.spec.plan import GVK

_NAME = {"type": "string", "minLength": 1}


@dataclass(frozen=True, kw_only=True)
class Options:
    kind: str | None
    plural: str | None
    group: str
    namespace: str
    """The operator's."""
    config_map: str | None = None
    into_tenant: bool = False
    values: Sequence[Object] = ()
    api_versions: Sequence[str] = ()


async def scaffold(origin: Origin, options: Options) -> tuple[list[Document], list[str]]:
    """With notes on what was made, and on what is left to do."""
    is_chart = is_helm(origin.engine)
    title = str((is_chart and origin.map_in("Chart.yaml").get("name")) or origin.name)
    kind = options.kind or names.kind_from(title)
    plural = options.plural or names.english_plural(kind)
    names.check_names(kind, plural, options.group)
    gvk, schema = GVK(kind, options.group, "v1"), _schema(origin)
    engines, needs = Engines(shows_values=True), Needs()
    survey = Survey(origin, gvk, engines, options.values, options.api_versions)
    try:
        engine = await _engine(survey, into_tenant=options.into_tenant)
        if not options.into_tenant:
            needs = await survey.needs(engine, schema)
    finally:
        await engines.close()
    roles = Roles(Resource(gvk.api_version, kind, plural), needs)
    roles.check()

    entry: Object = {"plural": plural, "hooks": {"reconcile": [{"directory": origin.directory}]}}
    spec: Object = {"behaviors": {"engine": engine, "crds": {str(gvk): entry}}}
    notes = [f"Made the kind {kind} in {gvk.api_version}, rendered by the {origin.engine} engine."]
    ours: Object = {}
    if options.into_tenant:
        entry["target"], ours = _target(origin, schema, title if is_chart else "default")
        notes.append(
            "An instance names its tenant in {virtualClusterFrom}. It goes into the namespace"
            " {namespace}, unless {namespaceFrom} names another.".format_map(entry["target"])
        )
    else:
        spec["account"] = roles.account()
        spec |= {"allowClusterScope": True} if needs.reach is Reach.CLUSTER else {}
    configuration = CONFIGURATIONS.new(Key(options.namespace, kind.lower()), spec=spec)

    packed = options.config_map or f"{kind.lower()}-source"
    spec["behaviors"]["source"] = origin.remote or {"configMap": {"name": packed}}
    for smaller in values_schema.ever_smaller(schema):
        entry["schema"] = _with_fields(smaller, ours)
        if packing.fits(configuration):
            break
    sources = [] if origin.remote or options.config_map else _embed(origin, configuration, packed)
    if options.config_map:
        notes.append(
            f"Create its source with: tar czf stack.tgz --exclude=.git -C"
            f" {shlex.quote(str(origin.root))} . && kubectl create configmap {packed}"
            f" --from-file=stack.tgz -n {options.namespace}"
        )
    Configuration.checked(configuration)
    documents = [("", configuration), *sources, *roles.documents()]
    return documents, [*notes, *survey.notes, *roles.notes()]


async def _engine(survey: Survey, *, into_tenant: bool) -> Object:
    engine: Object = {"type": survey.origin.engine}
    if survey.origin.engine != "kustomize":
        return engine
    keeps_names = True
    if not into_tenant:
        with suppress(Problem):
            rendered = await survey.engines.render(survey.request(engine))
            keeps_names = not all(map(_can_be_renamed, rendered.objects))
    if keeps_names and not into_tenant:
        survey.notes.append("Its objects keep their names, so a namespace can have one instance.")
    return engine | {"kustomize": {"keepNames": keeps_names}}


def _can_be_renamed(obj: Object) -> bool:
    """Kustomize mends the references that it knows, and an address in a program is not one."""
    known = builtin.KINDS.get(obj["kind"])
    is_plain = known and known.namespaced and known.group == GVK.of(obj).group
    return bool(is_plain and known != SERVICES and not obj["metadata"].get("namespace"))


def _schema(origin: Origin) -> Object:
    if not is_helm(origin.engine):
        return {"type": "object", PRESERVE: True}
    values = origin.map_in("values.yaml")
    if declared := origin.map_in("values.schema.json"):
        return values_schema.from_json_schema(declared, values, _subcharts(origin))
    return values_schema.from_values(values)


def _subcharts(origin: Origin) -> set[str]:
    if not is_helm(origin.engine):
        return set()
    tree = helm_files.parse(origin.files, "")
    named = {entry.get("alias") or entry["name"] for entry in tree.dependencies}
    return named | {subchart.name for subchart in tree.subcharts}


def _target(origin: Origin, schema: Object, namespace: str) -> tuple[Object, Object]:
    """With the schema of its two fields, the tenant's first."""
    taken = {*schema.get("properties", ()), *_subcharts(origin)}
    if is_helm(origin.engine):
        own = {name: text for name, text in origin.files.items() if name.startswith("templates/")}
        taken |= {*origin.map_in("values.yaml"), *mentions.values_in(own)}
    cluster = names.free_field(("cluster", "virtualCluster"), taken)
    chosen = names.free_field(("namespace", "targetNamespace"), taken)
    namespace = names.namespace_from(namespace)
    target = {
        "virtualClusterFrom": f"spec.{cluster}",
        "namespace": namespace,
        "namespaceFrom": f"spec.{chosen}",
    }
    return target, {
        cluster: {**_NAME, "description": "The VirtualCluster beside it to install into."},
        chosen: {**_NAME, "description": f"The namespace in there. By default {namespace}."},
    }


def _with_fields(schema: Object, fields: Object) -> Object:
    if not fields:
        return schema
    required = [*schema.get("required", ()), next(iter(fields))]
    return schema | {"properties": schema.get("properties", {}) | fields, "required": required}


def _embed(origin: Origin, configuration: Object, config_map: str) -> list[Document]:
    """Inline where that is possible, since people can read it there."""
    files = read_files(origin.root, origin.engine) if origin.directory else origin.files
    behaviors = configuration["spec"]["behaviors"]
    packed, texts = behaviors["source"], packing.as_texts(files)
    behaviors["source"] = {"files": texts}
    if texts and packing.fits(configuration):
        return []
    behaviors["source"] = packed
    key = Key(Key.of(configuration).namespace, config_map)
    return [("The files, as an archive.", part) for part in packing.as_config_maps(files, key)]
