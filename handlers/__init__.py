"""What `kopf run -m tenantry.handlers -A` loads. Importing it registers the handlers."""

import sys

from tenantry.kube.problems import Problem
from tenantry.manager.app import App
from tenantry.manager.settings import load_settings

from . import clusterversion, kubevirt, stackconfiguration, startup, virtualcluster

try:
    _app = App(load_settings())
except Problem as _problem:
    sys.exit(f"error: {_problem}")

startup.register(_app)
clusterversion.register(_app)
kubevirt.register(_app)
stackconfiguration.register(_app)
virtualcluster.register(_app)
