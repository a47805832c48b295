"""Kinds, instances and templates for the benchmarks to give a stack."""

from benchmarks.measure import each, time_until
from tenantry.api.stackconfiguration import CONFIGURATIONS
from tenantry.kube.kinds import CRDS, NAMESPACES
from tenantry.kube.objects import Key, Resource
from tenantry.kube.rest.client import Client
from tenantry.manager.initializer import CRDWaiter
from tenantry.stacks.spec.crd import crd_for, plural_of
from tenantry.stacks.spec.plan import GVK, KindSchema

CHILDREN = 4
_CHILD = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: %s-%d\ndata:\n  text: %s\n---\n"


def _children(name: str, text: str, count: int) -> str:
    return "".join(_CHILD % (name, n, text) for n in range(count))


def jinja_files(children: int = CHILDREN) -> dict[str, str]:
    return {"a.yaml.j2": _children("{{ metadata.name }}", "{{ spec.text }}", children)}


CHART = {
    "Chart.yaml": "apiVersion: v2\nname: bench\nversion: 1.0.0\n",
    "templates/a.yaml": _children("{{ .Release.Name }}", "{{ .Values.text }}", CHILDREN),
}


async def create_instances(host: Client, kind: str, count: int) -> Resource:
    """In a namespace of their own, and of a kind that no configuration names yet."""
    schema = {"properties": {"text": {"type": "string"}}}
    crd = await host.create(CRDS, crd_for(GVK(kind, "bench.example", "v1"), KindSchema(schema)))
    await CRDWaiter([crd["metadata"]["name"]], period=0.1).run(host)
    await host.create(NAMESPACES, NAMESPACES.new(Key("", kind.lower())))
    resource = Resource("bench.example/v1", kind, plural_of(kind))
    wanted = (
        resource.new(Key(kind.lower(), f"i{n}"), spec={"text": "hello"}) for n in range(count)
    )
    await each(wanted, lambda instance: host.create(resource, instance))
    return resource


async def time_stack(
    host: Client, kind: str, count: int, engine: str, files: dict[str, str]
) -> float:
    """From the creation of their configuration until all its instances are Ready."""
    resource = await create_instances(host, kind, count)
    crds = {f"{kind}.bench.example/v1": {"hooks": {"reconcile": [{"directory": ""}]}}}
    behaviors = {"engine": {"type": engine}, "source": {"files": files}, "crds": crds}
    spec = {"trustInstances": True, "behaviors": behaviors}
    configuration = CONFIGURATIONS.new(Key("tenantry-system", kind.lower()), spec=spec)
    return await time_until(host, host.create(CONFIGURATIONS, configuration), resource, count)
