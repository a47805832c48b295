"""The chart, as the real helm renders it."""

from tenantry.kube import yaml
from tenantry.programs.packages import HELM
from tests.support.host import CHECKOUT, run

CHART = CHECKOUT / "charts/tenantry"


def template(*flags):
    return run(HELM.bin / "helm", "template", "tenantry", CHART, "-n", "tenantry-system", *flags)


def rendered(*flags):
    result = template(*flags)
    assert result.returncode == 0, result.stderr
    return yaml.load_all(result.stdout, source="the chart")
