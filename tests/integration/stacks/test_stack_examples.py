import pytest

from tenantry.kube import yaml
from tests.support.host import CHECKOUT

EXAMPLES = CHECKOUT / "manifests/examples"
STACKS = EXAMPLES / "stacks"
WITH_TENANTS = ["teams", "addon"]
WITH_PODS = ["environment"]  # Tested on the dev node.
WITH_NODES = ["node-pool", "cni"]  # Each has a file of its own.
ON_THE_HOST = sorted(
    {folder.name for folder in STACKS.iterdir()} - {*WITH_TENANTS, *WITH_PODS, *WITH_NODES}
)


def last_in(name, file):
    return yaml.load_all((STACKS / name / file).read_bytes(), source=file)[-1]


def install(host, names):
    host("apply", *(f"--filename={STACKS / name}/configuration.yaml" for name in names))
    host("wait", "stackconfigurations", "--all", "-A", "--for=condition=Ready", "--timeout=2m")
    host("apply", *(f"--filename={STACKS / name}/instance.yaml" for name in names))


@pytest.fixture(scope="module")
def installed(host):
    install(host, ON_THE_HOST)


def wait_for(host, name):
    instance = last_in(name, "instance.yaml")
    host.wait_ready(instance["kind"], instance["metadata"]["name"])


def it_becomes_ready_with_the_objects_that_render_prints(host, name):
    wait_for(host, name)
    cluster = host.tenant("demo") if name == "addon" else host

    rendered = host.cli("stack", "render", STACKS / name)
    assert rendered.returncode == 0, rendered.stderr
    assert cluster("get", "-f", "-", "-o", "name", stdin=rendered.stdout)
    unchanged = host.cli("stack", "diff", STACKS / name)
    assert (unchanged.returncode, unchanged.stdout, unchanged.stderr) == (0, "", "")


@pytest.mark.parametrize("name", ON_THE_HOST)
def test_an_example_works(host, installed, name):
    it_becomes_ready_with_the_objects_that_render_prints(host, name)


def test_the_instances_values_arrive(host, installed):
    for name in ("jinja2", "helm", "kustomize"):
        wait_for(host, name)
    assert host.get("configmap", "hello-page")["data"] == {"index.html": "Hello from a stack"}
    assert host.secret("reports-login")["user"] == b"reporter"
    assert host.get("configmap", "mail-settings")["data"] == {"queue": "outgoing", "retries": "3"}


def a_diff_reaches_into_the_tenant(host, tmp_path):
    wait_for(host, "addon")
    changed = tmp_path / "instance.yaml"
    changed.write_text((STACKS / "addon/instance.yaml").read_text().replace("m: shop", "m: web"))

    result = host.cli("stack", "diff", changed)

    assert result.returncode == 1, result.stderr
    assert "RoleBinding web/team in tenant default/demo would be created" in result.stdout
    assert "Namespace shop in tenant default/demo would be pruned" in result.stdout
    assert host.tenant("demo").get("namespace", "web") is None


def a_team_cluster_fills_its_tenant_and_takes_it_away(host):
    wait_for(host, "teams")
    assert host.tenant("staging").get("rolebinding", "team", "billing")
    assert host.get("namespace", "billing") is None

    lines = host.cli("stack", "tree", "teamcluster/staging").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[-3:]] == [
        "└─Workspace/staging-shop default host Healthy",
        "├─Namespace/shop - default/staging Healthy",
        "└─RoleBinding/team shop default/staging Healthy",
    ]

    host("delete", "teamcluster", "staging")
    assert host.get("virtualcluster", "staging") is None
    assert host.get("workspace", "staging-shop") is None


@pytest.mark.long
def test_the_examples_with_tenants_work(host, tmp_path):
    host("apply", "-f", EXAMPLES / "virtualcluster.yaml")
    install(host, WITH_TENANTS)
    # A diff of the add-on's configuration covers the TeamCluster's Workspaces, so that goes first.
    wait_for(host, "addon")
    for name in WITH_TENANTS:
        it_becomes_ready_with_the_objects_that_render_prints(host, name)
    a_diff_reaches_into_the_tenant(host, tmp_path)
    a_team_cluster_fills_its_tenant_and_takes_it_away(host)
