"""The `helm` engine: a dry run of an upgrade, by a Helm that holds nothing of the operator's."""

import asyncio
import re
import tempfile
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from tenantry.kube.objects import DNS_NAME, Object, json_for_go
from tenantry.kube.problems import NeedsChange, Transient
from tenantry.programs.tools import ToolFailed, find_tool, run_tool
from tenantry.render.engines import helm_output
from tenantry.render.engines.helm_charts import Chart, Charts
from tenantry.render.engines.helm_environment import connected, history
from tenantry.render.helm_home import private_environment
from tenantry.render.redaction import redacted
from tenantry.render.request import Rendered, Request

_RELEASE_NAME_LENGTH = 53
_CLUSTER_TROUBLE = re.compile(
    "error calling lookup|cluster unreachable|cluster reachability"
    "|could not get (server version|apiVersions)",
    re.IGNORECASE,
)
_REFUSED_BY_SCHEMA = "values don't meet the specifications of the schema"


async def render(request: Request, charts: Charts) -> Rendered:
    release, chart = _release_name(request), await _chart(request, charts)
    revision = request.revision
    if not request.cluster:
        command = ["template", "--include-crds", *["--is-upgrade"] * (revision > 1)]
        command += [f"--api-versions={name}" for name in request.api_versions]
        with tempfile.TemporaryDirectory(prefix="tenantry-helm-") as home:
            output = await _run(request, command, chart.folder, Path(home), {})
        return await asyncio.to_thread(helm_output.from_stream, output)
    # A server that is still starting leaves kinds out, and the chart would drop their objects.
    await request.cluster.check("/readyz")
    command = ["upgrade", "--install", "--dry-run=server", "--reset-values", "--output=json"]
    with tempfile.TemporaryDirectory(prefix="tenantry-helm-") as home:
        earlier = history(release, request.namespace, revision - 1, Path(home))
        async with connected(request.cluster, request.lookup, Path(home)) as cluster:
            output = await _run(request, command, chart.folder, Path(home), earlier | cluster)
    rendered = await asyncio.to_thread(helm_output.from_record, output)
    for obj in rendered.objects:
        helm_output.mark_as_released(obj, release, request.namespace)
    return rendered


async def crds(request: Request, charts: Charts) -> list[Object]:
    """Helm says which subcharts are enabled, and which files are ignored."""
    if not (folder := (await _chart(request, charts)).without_templates):
        return []
    command = ["template", "--include-crds"]
    if request.cluster:  # The chart may ask for a version that Helm's default is not.
        version = await request.cluster.request("GET", "/version")
        command.append(f"--kube-version={version['gitVersion']}")
    with tempfile.TemporaryDirectory(prefix="tenantry-helm-") as home:
        output = await _run(request, command, folder, Path(home), {})
    return (await asyncio.to_thread(helm_output.from_stream, output)).crds


async def _chart(request: Request, charts: Charts) -> Chart:
    is_helm2 = request.options.get("type") == "helm2"
    return await charts.get(request.source, request.directory, helm2=is_helm2)


async def _run(
    request: Request, command: list[str], chart: Path, home: Path, env: dict[str, str]
) -> bytes:
    flags = ["--values=-", f"--namespace={request.namespace}"]
    helm = str(await find_tool("helm"))
    argv = [helm, *command, *flags, "--", _release_name(request), str(chart)]
    env, refusals = private_environment(home) | env, []
    for values in _values_to_try(request):
        try:
            return await run_tool(argv, stdin=json_for_go(values), env=env, cwd=home)
        except ToolFailed as error:
            if _REFUSED_BY_SCHEMA not in error.stderr:
                refusals = [error]
                break
            refusals.append(error)
    # The schema's shortest list of faults is the one that has none of ours.
    failure = min(refusals, key=lambda refusal: refusal.stderr.count("\n"))
    cause = await redacted(failure.message.removeprefix("UPGRADE FAILED: "), request, chart)
    if failure.status < 0:  # killed, or never started
        raise Transient("RenderFailed", f"helm: {cause}")
    if "KUBECONFIG" in env and _CLUSTER_TROUBLE.search(failure.stderr):
        raise Transient("LookupFailed", f"helm: {cause}")
    raise NeedsChange("RenderFailed", f"helm: {cause}")


def _values_to_try(request: Request) -> Iterator[Object]:
    """All of them first, and then with ever fewer of the optional ones."""
    values = request.instance.get("values", request.instance.get("spec")) or {}
    paths = [path.split(".") for path in request.optional_values]
    given = [path for path in paths if _without(values, path) != values]
    for count in range(len(given) + 1):
        for left_out in combinations(given, count):
            rest = values
            for path in left_out:
                rest = _without(rest, path)
            yield rest


def _without(values: Object, path: list[str]) -> Object:
    """A map that held nothing else goes too."""
    first, *deeper = path
    if deeper:
        if not (isinstance(inner := values.get(first), dict) and inner):
            return values
        if rest := _without(inner, deeper):
            return values | {first: rest}
    return {name: value for name, value in values.items() if name != first}


def _release_name(request: Request) -> str:
    name: str = request.release or request.instance["metadata"]["name"]
    if len(name) > _RELEASE_NAME_LENGTH or not DNS_NAME.fullmatch(name):
        raise NeedsChange(
            "InvalidName",
            f"{name!r} cannot name a Helm release: use at most {_RELEASE_NAME_LENGTH} lower-case "
            "letters, digits, dashes and dots, with a letter or digit at each end",
        )
    return name
