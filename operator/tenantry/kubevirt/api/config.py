"""The deployment config and its ID, byte for byte as upstream makes them.

The ID names the install strategy and is in every pod's annotations, so any other recipe would
restart the pods of an install that is taken over.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from tenantry.kube.objects import Key, Object, dig, go_json
from tenantry.kube.problems import NeedsChange
from tenantry.kubevirt.api import names
from tenantry.kubevirt.api.spec import KubeVirtSpec
from tenantry.render.sources.chart_versions import EXACT

DEFAULT_IMAGE = "quay.io/kubevirt/virt-operator:v1.9.0"
INHERITED = "tenantry.dev/inherited-config"
"""The annotation that keeps the config of the virt-operator whose install was taken over."""

_OPERATOR_IMAGE = "virtOperatorImage"
_IMAGE_VARIABLES = {
    _OPERATOR_IMAGE: "VIRT_OPERATOR_IMAGE",
    "virtApiImage": "VIRT_API_IMAGE",
    "virtControllerImage": "VIRT_CONTROLLER_IMAGE",
    "virtHandlerImage": "VIRT_HANDLER_IMAGE",
    "virtLauncherImage": "VIRT_LAUNCHER_IMAGE",
    "virtExportProxyImage": "VIRT_EXPORTPROXY_IMAGE",
    "virtExportServerImage": "VIRT_EXPORTSERVER_IMAGE",
    "virtSynchronizationControllerImage": "VIRT_SYNCHRONIZATIONCONTROLLER_IMAGE",
    "virtTemplateApiserverImage": "VIRT_TEMPLATE_APISERVER_IMAGE",
    "virtTemplateControllerImage": "VIRT_TEMPLATE_CONTROLLER_IMAGE",
    "GsImage": "GS_IMAGE",
    "PrHelperImage": "PR_HELPER_IMAGE",
    "SidecarShimImage": "SIDECAR_SHIM_IMAGE",
}
_PASSED_THROUGH = "KV_IO_EXTRA_ENV_"
_IMAGE = re.compile(r"(.*)/(.*)virt-operator(?::([^@]*))?(@.*)?")
# What Go prints for a field that is not a string. So their contents are not in the ID.
_UNHASHED = {
    "CertificateRotationStrategy": "<v1.KubeVirtCertificateRotateStrategy Value>",
    "Configuration": "<v1.KubeVirtConfiguration Value>",
    "CustomizeComponents": "<v1.CustomizeComponents Value>",
    "Infra": "<*v1.ComponentConfig Value>",
    "Workloads": "<*v1.ComponentConfig Value>",
    "WorkloadUpdateStrategy": "<v1.KubeVirtWorkloadUpdateStrategy Value>",
}
_GA_GATES = {"VMExport", "PersistentReservation"}
_BETA_GATES = {"Template", "ExternalNetResourceInjection", "OptOutRoleAggregation"}


@dataclass(frozen=True)
class Release:
    """Which images to run: what virt-operator takes from its own environment."""

    registry: str
    prefix: str
    version: str
    images: Mapping[str, str]
    passthrough: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        images = {name: environment.get(v, "") for name, v in _IMAGE_VARIABLES.items()}
        image = images[_OPERATOR_IMAGE] = images[_OPERATOR_IMAGE] or DEFAULT_IMAGE
        if not (parts := _IMAGE.fullmatch(image)):
            message = f"VIRT_OPERATOR_IMAGE is {image!r}, not REGISTRY/virt-operator:TAG"
            raise NeedsChange("BadSetting", message)
        registry, prefix, tag, digest = parts.groups()
        passthrough = {
            name.removeprefix(_PASSED_THROUGH): value
            for name, value in environment.items()
            if name.startswith(_PASSED_THROUGH)
        }
        version = (digest and environment.get("KUBEVIRT_VERSION")) or tag or "latest"
        return cls(registry, prefix, version, images, passthrough)

    @classmethod
    def from_config(cls, text: str) -> Self:
        try:
            config = json.loads(text)
            return cls(
                registry=config["registry"],
                prefix=config.get("imagePrefix", ""),
                version=config["kubeVirtVersion"],
                images={name: config.get(name, "") for name in _IMAGE_VARIABLES},
                passthrough=config.get("passthroughEnvVars", {}),
            )
        except (ValueError, KeyError, TypeError):
            message = f"the annotation {INHERITED} is not a deployment config; remove it"
            raise NeedsChange("InvalidSpec", message) from None

    def overridden_by(self, spec: KubeVirtSpec) -> Self:
        if not spec.image_registry and not spec.image_tag:
            return self
        registry, version = spec.image_registry or self.registry, spec.image_tag or self.version
        images = {**self.images, _OPERATOR_IMAGE: f"{registry}/virt-operator:{version}"}
        return replace(self, registry=registry, version=version, images=images)


@dataclass(frozen=True)
class DeploymentConfig:
    namespace: str
    spec: KubeVirtSpec
    release: Release

    @classmethod
    def of(cls, kubevirt: Object, environment: Mapping[str, str]) -> Self:
        spec = KubeVirtSpec.of(kubevirt)
        release = Release.from_environment(environment)
        inherited = dig(kubevirt, "metadata", "annotations", INHERITED)
        if inherited and not environment.get(_IMAGE_VARIABLES[_OPERATOR_IMAGE]):
            release = Release.from_config(inherited)
            if spec.image_tag not in ("", release.version):
                # Images that were pinned for that version would hold its components back.
                release = replace(release, images={})
        return cls(Key.of(kubevirt).namespace, spec, release.overridden_by(spec))

    @property
    def operator_image(self) -> str:
        return self.release.images[_OPERATOR_IMAGE]

    @property
    def is_before_1_9(self) -> bool:
        version = _precedence(self.release.version)
        return version is not None and version[:2] < (1, 9)

    def has_gate(self, gate: str) -> bool:
        gates = self.spec.configuration.developer_configuration
        if self.is_before_1_9 or gate in gates.feature_gates:
            return gate in gates.feature_gates
        return gate in _GA_GATES or (
            gate in _BETA_GATES and gate not in gates.disabled_feature_gates
        )

    def is_upgrade_from(self, observed: str | None) -> bool:
        if not observed or observed == self.release.version:
            return False
        old, new = _precedence(observed), _precedence(self.release.version)
        return old is None or new is None or new > old

    @property
    def triple(self) -> dict[str, str]:
        release = self.release
        return {
            names.VERSION: release.version,
            names.REGISTRY: release.registry,
            names.IDENTIFIER: self.id,
        }

    @cached_property
    def id(self) -> str:
        release = self.release
        images = [(n[0].upper() + n[1:], release.images.get(n, "")) for n in _IMAGE_VARIABLES]
        pairs = [
            ("ID", ""),
            ("Namespace", self.namespace),
            ("Registry", release.registry),
            ("ImagePrefix", release.prefix),
            ("KubeVirtVersion", release.version),
            ("ComponentImages", ""),
            *images,
            ("AdditionalProperties", ""),
            *sorted(self._properties().items()),
            ("PassthroughEnvVars", ""),
            *sorted(release.passthrough.items()),
        ]
        text = "".join(name + value for name, value in pairs)
        return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()

    def to_json(self) -> str:
        release = self.release
        fields = {
            "id": self.id,
            "namespace": self.namespace,
            "registry": release.registry,
            "imagePrefix": release.prefix,
            "kubeVirtVersion": release.version,
            **{name: release.images.get(name) for name in _IMAGE_VARIABLES},
            "additionalProperties": dict(sorted(self._properties().items())),
            "passthroughEnvVars": dict(sorted(release.passthrough.items())),
        }
        return go_json({name: value for name, value in fields.items() if value})

    def _properties(self) -> dict[str, str]:
        spec, configuration = self.spec, self.spec.configuration
        secrets = [secret.model_dump(exclude_defaults=True) for secret in spec.image_pull_secrets]
        hypervisors = configuration.hypervisors if self.has_gate("ConfigurableHypervisor") else []
        network = configuration.migrations.network
        return {
            **_UNHASHED,
            "HypervisorName": hypervisors[0].name if hypervisors else "kvm",
            "ImagePullPolicy": spec.image_pull_policy,
            "ImagePullSecrets": go_json(secrets or None),
            "MonitorAccount": spec.monitor_account,
            "MonitorNamespace": spec.monitor_namespace,
            "ProductComponent": spec.product_component,
            "ProductName": spec.product_name,
            "ProductVersion": spec.product_version,
            "ServiceMonitorNamespace": spec.service_monitor_namespace,
            "SynchronizationPort": spec.synchronization_port,
            "UninstallStrategy": spec.uninstall_strategy,
            **({} if network is None else {"MigrationNetwork": network}),
            **{name: "" for name, is_on in self._features().items() if is_on},
        }

    def _features(self) -> dict[str, bool]:
        configuration, is_new = self.spec.configuration, not self.is_before_1_9
        reservation = configuration.persistent_reservation_configuration.enabled
        if reservation is None or not is_new:
            listed = configuration.developer_configuration.feature_gates
            reservation = "PersistentReservation" in listed
        has_templates = configuration.virt_template_deployment.enabled is not False
        is_manual = configuration.role_aggregation_strategy == "Manual"
        return {
            "ExternalNetResourceInjection": self.has_gate("ExternalNetResourceInjection"),
            "OptOutRoleAggregation": self.has_gate("OptOutRoleAggregation") and is_manual,
            "PersistentReservationEnabled": reservation,
            "PluginsEnabled": is_new and self.has_gate("Plugins"),
            "VirtTemplateDeploymentEnabled": self.has_gate("Template") and has_templates,
            "VMStatsCollectorEnabled": is_new and self.has_gate("VMStatsCollector"),
        }


def _precedence(version: str) -> tuple[int, int, int, bool, list[tuple[bool, int, str]]] | None:
    """Sorts as semantic versions do. None for any other tag."""
    if not (match := EXACT.fullmatch(version)):
        return None
    labels = match[4].split(".") if match[4] else []
    ranks = [(False, int(label), "") if label.isdigit() else (True, 0, label) for label in labels]
    return int(match[1]), int(match[2]), int(match[3]), not labels, ranks
