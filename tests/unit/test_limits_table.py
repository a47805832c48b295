"""docs/reference/limits.md says what the code and the CRDs do."""

from dataclasses import astuple
from pathlib import Path

from tenantry.apply import record
from tenantry.clusters import connections
from tenantry.kube import conditions, yaml
from tenantry.kube.objects import dig
from tenantry.kube.packaged import packaged_manifests
from tenantry.kube.rest import bodies
from tenantry.kubevirt.strategy import configmap
from tenantry.programs import tools
from tenantry.render import limits
from tenantry.render.engines import helm, helm_charts, helm_files, kustomize_guard
from tenantry.render.engines import registry as engines
from tenantry.render.engines.jinja import JinjaEngine
from tenantry.render.sources import image, sources
from tenantry.render.transport import archive, folder, registry, web
from tenantry.stacks.instance import outputs
from tenantry.stacks.preview import answering, asking, request
from tenantry.stacks.scaffold import packing, values_schema
from tenantry.stacks.spec import grants
from tenantry.syncer.engine import guests, syncer, watches
from tenantry.syncer.kinds import events
from tenantry.syncer.server import listener
from tenantry.syncer.tenant import quota, tenant
from tenantry.tenants.client import users
from tenantry.tenants.nodes.tunnel import frames, server
from tenantry.tenants.sleep import slices

UNITS = {"KiB": 2**10, "MiB": 2**20}


def figures(cell):
    for figure in cell.split("; "):
        number, _, unit = figure.partition(" ")
        yield int(number.replace(",", "")) * UNITS.get(unit, 1)


def stated():
    page = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text()
    rows = [line.split("|")[2:4] for line in page.splitlines() if line.startswith("| ")]
    return [(what.strip(), list(figures(limit.strip()))) for what, limit in rows[1:]]


def bound(kind, path, keyword):
    (crd,) = (c for c in packaged_manifests("crds") if c["spec"]["names"]["kind"] == kind)
    steps = (step for name in path.split(".") for step in ("properties", name))
    return dig(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], *steps, keyword)


def enforced():
    """In the table's order, each with the first words of its row."""
    jinja, defaults = JinjaEngine(), JinjaEngine.__init__.__kwdefaults__
    assert limits.MAX_MANIFESTS == tools.MAX_OUTPUT == defaults["max_output"]
    return [
        ("Nesting", yaml.MAX_DEPTH),
        ("Keys and values", yaml.MAX_VALUES),
        ("What aliases", yaml.MAX_ALIASED),
        ("One file", limits.MAX_MANIFESTS),
        ("Unpacked content", limits.MAX_UNPACKED),
        ("Files and folders", limits.MAX_FILES),
        ("Folders within", folder._MAX_DEPTH),
        ("A path", folder._MAX_PATH, folder._MAX_NAME),
        ("The headers", archive._MAX_HEADERS),
        ("A git fetch", limits.MAX_DOWNLOAD),
        ("An image", limits.MAX_IMAGE_DOWNLOAD, limits.MAX_IMAGE_SCANNED),
        ("Manifests from", image._MAX_NESTING),
        ("An `index.yaml`", limits.MAX_INDEX),
        ("A registry's", web._MAX_ANSWER),
        ("Pages of tags", registry._MAX_TAG_PAGES),
        ("Redirects", web._MAX_REDIRECTS),
        ("One check", limits.FETCH_SECONDS, web._SILENCE),
        ("Downloads at once", sources._FETCHES, sources._PINS),
        ("The output", limits.MAX_MANIFESTS),
        ("One render's", defaults["seconds"], jinja._timeout),
        ("A worker's", defaults["max_memory"]),
        ("Renders at once", *jinja._limiter._limits),
        ("Renders at once", *engines.Engines()._limiter._limits),
        ("One run", tools.run_tool.__kwdefaults__["timeout"], tools.MAX_MEMORY),
        ("A chart's files", limits.MAX_CHART),
        ("Members", limits.MAX_FILES),
        ("Subcharts within", helm_files._MAX_DEPTH),
        ("One step", helm_charts._BUILD_TIMEOUT),
        ("An instance's name", helm._RELEASE_NAME_LENGTH),
        ("Bases within", kustomize_guard._MAX_DEPTH),
        ("An inventory", record._LARGEST_SECRET),
        ("One output", outputs.MAX_OUTPUT),
        ("Kinds", bound("StackConfiguration", "spec.behaviors.crds", "maxProperties")),
        ("The rights", grants._MOST_RIGHTS),
        ("An instance's file", request._LARGEST_INSTANCE, request._LARGEST_ANSWER),
        ("Requests that", answering._AT_ONCE, answering._WAITING_PER_NAMESPACE),
        ("The wait for", asking._TAKEN_WITHIN, request.WORK_SECONDS, answering._LIFETIME),
        ("A configuration", packing._LARGEST),
        ("A folder", packing._LARGEST_ARCHIVE),
        ("Fields", values_schema._MOST_FIELDS),
        ("Levels", values_schema._DEEPEST),
        ("Its name", bound("VirtualCluster", "metadata.name", "maxLength")),
        ("`extraSANs`", bound("VirtualCluster", "spec.extraSANs", "maxItems")),
        ("`extraFlags`", bound("ClusterVersion", "spec.extraFlags.etcd", "maxProperties")),
        ("`pool.size`", bound("ClusterVersion", "spec.pool.size", "maximum")),
        (
            "Entries of",
            bound("ClusterVersion", "spec.workloads.quota", "maxProperties"),
            bound("ClusterVersion", "spec.workloads.endpointRanges", "maxItems"),
        ),
        ("A user's", users._LONGEST_NAME),
        ("An admission", listener._LARGEST_REVIEW),
        ("Logs, commands", listener._MOST_STREAMS),
        ("Tenants for which", guests._MOST_GUESTS),
        ("Idle tenants", slices._PORTS_OF_A_SHARE),
        ("One object that", *astuple(syncer._LARGEST_REPLY)),
        ("Any other object", *astuple(bodies._FROM_A_TENANT)),
        ("Objects without", watches.OF_EACH_KIND, watches.MORE_FOR_A_TENANT, watches.MORE_FOR_ALL),
        (
            "Objects that stacks",
            *(
                connections._WATCHED_IN_A_TENANT,
                connections._MORE_WATCHED,
                connections._MORE_WATCHED_IN_ALL,
            ),
        ),
        (
            "Memory for",
            *(tenant._REVIEW_BYTES, tenant._MORE_REVIEW_BYTES, tenant._MORE_REVIEW_BYTES_FOR_ALL),
        ),
        ("The names", quota._NAME_BYTES_FOR_A_POD),
        ("The host's events", events._MOST_WAITING_EVENTS),
        ("Connections from", frames.MAX_STREAMS),
        ("Data under way", frames.WINDOW, frames.MAX_PAYLOAD),
        ("Agents that", server.MAX_HANDSHAKES, server.HANDSHAKE_SECONDS),
        ("An install strategy", configmap._LARGEST),
        ("A condition's", conditions._LONGEST_MESSAGE),
        ("One object of", bodies._LONGEST_LINE),
    ]


def test_the_table_agrees_with_the_code():
    for (what, documented), (start, *real) in zip(stated(), enforced(), strict=True):
        assert (what[: len(start)], documented) == (start, real)
