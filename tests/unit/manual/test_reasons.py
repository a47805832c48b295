"""The troubleshooting page lists every reason that the source can report, and no other.

Reasons are plain strings that reach conditions and events by many routes. So the search knows no
route: every CamelCase string is a reason, unless its place or `NOT_REASONS` says otherwise.
"""

import ast
import re
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]
PAGE = CHECKOUT / "docs/troubleshooting.md"
CAMEL_CASE = re.compile(r"[A-Z][A-Za-z0-9]*[a-z][A-Za-z0-9]*")
API_VERSION_OR_GROUP = re.compile(r"([\w.-]+/)?v\d\w*|\w+(\.[\w-]+)+")
READERS = {"get", "pop", "setdefault", "startswith", "endswith"}
# An API server's own reasons, which the source passes on without writing them.
PASSED_ON = {"Forbidden"}

_NOT_REASONS = {
    "types and truths of conditions": """
        Available Complete ContainersReady Created Established False PodScheduled Ready
        ReplicaFailure Synchronized True DisruptionTarget PodResizeInProgress PodResizePending""",
    "parts of a word": "Disk Memory Ki Mi Gi Ti",
    "phases and states": """
        Deployed Deploying Error Failed Kept Missing NotReady Pending Running Sleeping Unclaimed
        Unknown""",
    "Kubernetes' reasons, which the source only looks for": """
        CrashLoopBackOff CreateContainerConfigError ErrImageNeverPull ErrImagePull
        FailedAttachVolume FailedMount ImagePullBackOff InvalidImageName OOMKilled StartError""",
    "values of Kubernetes' fields": """
        All ClusterFirst ClusterIP Delete DoesNotExist Exists ExternalIP ExternalName IPv4 IPv6
        IfAvailable IfNotPresent InternalIP Manual None Normal Opaque Retain Warning Egress
        Gateway LoadBalancer NodePort External HTTPConnect Approved Denied""",
    "kinds that the source names without their API": """
        ControlPlane NodeMetrics VirtualMachine VirtualMachineInstance
        VirtualMachineInstanceReplicaSet""",
    "KubeVirt's feature gates": """
        ConfigurableHypervisor ContainerPathVolumes DecentralizedLiveMigration
        ExternalNetResourceInjection OptOutRoleAggregation PersistentReservation Plugins Template
        VMExport VMStatsCollector""",
    "KubeVirt's components and Go fields": """
        AdditionalProperties CertificateRotationStrategy ComponentImages Configuration Controller
        CustomizeComponents Handler ImagePrefix Infra KubeVirtVersion Launcher Operator
        PassthroughEnvVars Registry SynchronizationController WorkloadUpdateStrategy Workloads""",
    "HTTP headers": "Authorization Connection Group Host Location Uid Upgrade User",
    "labels in the output of commands": "Controllers Leader Problem Replica Standby",
    "between the operator and its template workers": "ChildrenNeeded",
    "Helm's words": "Install",
    "names": "Dockerfile Tenantry",
}
NOT_REASONS = set(" ".join(_NOT_REASONS.values()).split())


def text_of(node):
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def is_sentence(node):
    return isinstance(node, ast.JoinedStr) or " " in text_of(node)


def parts_with_no_reason(node):
    """What is only read, names a type, or fills another field than `reason`."""
    match node:
        case ast.Compare() | ast.JoinedStr() | ast.MatchValue():
            yield from ast.iter_child_nodes(node)
        case ast.Assign(targets=[ast.Name("__all__")]):
            yield node.value
        case ast.Subscript(ctx=ast.Load()):
            yield node.slice
        case ast.Call(func=ast.Attribute(attr=name)) if name in READERS:
            yield from node.args[:1]
        case ast.Call(args=[title, path, *_]) if text_of(path).startswith("."):
            yield title  # Of a printer column, which a JSONPath follows.
        case ast.Dict():
            for key, value in zip(node.keys, node.values, strict=True):
                if not is_sentence(value):
                    yield key
                if text_of(key) not in ("", "reason") and not CAMEL_CASE.fullmatch(text_of(key)):
                    yield value if text_of(value) else None
    yield from (getattr(node, field, None) for field in ("annotation", "returns"))


def written_strings(node):
    if CAMEL_CASE.fullmatch(text_of(node)):
        yield node.value
    skipped = list(parts_with_no_reason(node))
    for child in ast.iter_child_nodes(node):
        if child not in skipped:
            yield from written_strings(child)


def kinds_in(tree):
    """A kind is known by following an API version or group, or by coming before its plural."""
    for node in ast.walk(tree):
        row = node.args if isinstance(node, ast.Call) else getattr(node, "elts", ())
        words = [text_of(item) for item in row]
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
            is_plural = after.isalpha() and after.startswith(word.lower()[:-1])
            if word and (is_plural or API_VERSION_OR_GROUP.fullmatch(before)):
                yield word


def reasons_in(sources):
    trees = [ast.parse(source) for source in sources]
    written = {word for tree in trees for word in written_strings(tree)}
    return written - {kind for tree in trees for kind in kinds_in(tree)} - NOT_REASONS


@pytest.fixture(scope="module")
def reported():
    return reasons_in(file.read_text() for file in (CHECKOUT / "operator").rglob("*.py"))


@pytest.fixture(scope="module")
def explained():
    section = PAGE.read_text().partition("\n## By reason\n")[2]
    first_cells = re.findall(r"^\| (`.*?) \|", section, re.M)
    return {reason for cell in first_cells for reason in re.findall(r"`(\w+)`", cell)}


def test_every_reason_is_explained(reported, explained):
    advice = "explain each in docs/troubleshooting.md, or add it to NOT_REASONS if it is none"
    assert sorted(reported - explained) == [], advice


def test_every_explained_reason_can_be_reported(reported, explained):
    assert "DataLost" in explained
    assert sorted(explained - reported - PASSED_ON) == []


@pytest.mark.parametrize(
    "source",
    [
        'raise NeedsChange("BrandNew", message)',
        'raise Anything(f"{key} is odd", reason="BrandNew")',
        'raise Anything("it is odd", "BrandNew", 60)',
        'ODD, LIMIT = "BrandNew", 3',
        'class Reason(StrEnum):\n    ODD = "BrandNew"',
        'def __init__(self, reason: str = "BrandNew"): ...',
        'super().__init__(reason or "BrandNew", message)',
        'await anything.record("BrandNew" if odd else other, message)',
        'anything.warnings["BrandNew"] = message',
        'warnings = {"BrandNew": "it is odd"}',
        'reasons = {Phase.ODD: "BrandNew"}',
        'status = {"phase": "Odd", "reason": "BrandNew"}',
        'return "BrandNew", "it is odd"',
    ],
)
def test_a_new_reason_is_found_however_it_is_written(source):
    assert reasons_in([source]) == {"BrandNew"}


def test_kinds_types_and_what_is_only_compared_are_no_reasons():
    source = """
WIDGETS = Resource("example.com/v1", "Widget", "widgets")
def is_odd(obj: "Thing") -> "Verdict":
    return obj["Mode"] in ("Odd", "Odder") and make("Widget", {"policy": "Lenient"})
"""
    assert reasons_in([source]) == set()
