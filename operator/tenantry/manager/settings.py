"""The operator's settings. Field `foo_bar` is flag `--foo-bar` and variable `TENANTRY_FOO_BAR`."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from platformdirs import user_state_path
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from tenantry.api.wellknown import NATIVE
from tenantry.kube.durations import format_duration, parse_duration
from tenantry.kube.problems import NeedsChange

ENV_PREFIX = "TENANTRY_"
_DECIDING = {
    "controllers",
    "provisioner",
    "snapshot_url",
    "snapshot_retention",
    "helper_image",
    "syncer_port",
    "syncer_service",
    "stack_namespaces",
    "stack_kinds_role",
}


def _seconds(value: Any) -> Any:
    return parse_duration(value) if isinstance(value, str) else value


def _names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _any_address() -> str:
    """Tenants call the operator in the family of their Services, which is that of this one."""
    return "::" if ":" in os.environ.get("KUBERNETES_SERVICE_HOST", "") else "0.0.0.0"


Duration = Annotated[float, BeforeValidator(_seconds)]
Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_names)]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    namespace: str = Field("tenantry-system", pattern="^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")
    """The operator's own namespace. It holds the inventories, so keep it the same."""
    controllers: Names = ("*",)
    """`*` runs all that are on by default, `foo` adds one and `-foo` removes one."""
    provisioner: str = "native"
    """What runs control planes: `native` (pods) or `local` (processes)."""
    provisioner_timeout: Duration = Field(600.0, gt=0)
    """How long a tenant may be not Ready before its phase is Error. Also the limit on each call to
    the provisioner."""
    state_dir: Folder = Field(default_factory=lambda: user_state_path("tenantry"))
    """Where the `local` provisioner keeps tenants' data. By default `tenantry` in `XDG_STATE_HOME`,
    or in `~/.local/state`."""
    snapshot_url: str = ""
    """Where snapshots are kept: a folder, or `s3://BUCKET/PREFIX`."""
    snapshot_retention: Duration = Field(2592000.0, gt=0, le=3153600000.0)
    """How long the store keeps a snapshot whose ClusterSnapshot went with its namespace or its CRD,
    or was orphaned."""
    snapshot_check_period: Duration = Field(30.0, ge=1)
    """How often the store is listed, to find what has changed in it."""
    helper_image: str = ""
    """The operator's own image, with which `native` fetches a snapshot. The chart sets it."""
    stack_namespaces: Names = ()
    """Where StackConfigurations are honoured. By default, in the operator's own."""
    stack_kinds_role: str = ""
    """A ClusterRole of the operator's, to which it adds the kinds that stacks name. The chart sets
    it."""
    http_address: str = Field(default_factory=_any_address)
    """The address that the operator's ports bind. By default every address: in both IP families for
    HTTP, and in that of the host's Services for the others."""
    http_port: int = Field(8080, ge=0, le=65535)
    """Their port; 0 takes a free one."""
    syncer_port: int = Field(0, ge=0, le=65535)
    """Where tenants' API servers and other replicas call, on `http-address`; 0 takes a free port.
    The chart sets it."""
    syncer_service: str = Field("", pattern="^([a-z]([-a-z0-9]{0,61}[a-z0-9])?)?$")
    """A Service in the namespace of the operator's pods, which leads to `syncer-port` under the
    same number. With it, every replica answers every tenant. The chart sets it."""
    leader_elect: bool = False
    """Divide the work with other replicas, and elect a leader, through the Lease `tenantry`."""
    leader_elect_lease_duration: Duration = Field(15.0, gt=0)
    """The time within which others take over from a silent replica. It must be longer than the
    renew deadline."""
    leader_elect_renew_deadline: Duration = Field(10.0, gt=0)
    """How long a replica tries to renew before it exits. It must be more than 1.2 times the retry
    period."""
    leader_elect_retry_period: Duration = Field(2.0, gt=0)
    """The pause between renewals of the Lease."""
    install_crds: bool = True
    """Install and update our CRDs and admission policies at start."""
    crd_timeout: Duration = Field(60.0, gt=0)
    """How long to wait for our CRDs to be established."""
    api_server_timeout: Duration = Field(10.0, gt=0)
    """How long to wait for the API server at start."""
    drain_timeout: Duration = Field(300.0, ge=0)
    """How long a stopping operator lets tenants' `kubectl exec`, `logs` and `port-forward` run on.
    The chart makes the pod's grace period a little longer."""
    workers: int = Field(10, ge=1)
    """Passes that each controller runs at once. Beyond that, up to 30 namespaces that have none
    running get one each."""
    controller_start_interval: Duration = Field(0.0, ge=0)
    """The pause before each controller starts; jitter up to doubles it."""
    min_resync_period: Duration = Field(43200.0, gt=0)
    """How often every object gets a pass anyway; jitter up to doubles it."""
    log_format: Literal["text", "json"] = "text"
    """`text` or `json`. Under `kopf run`, kopf's own flags hold unless a `log-` setting is set."""
    log_level: LogLevel = "info"
    """`debug`, `info`, `warning` or `error`. Under `kopf run`, kopf's own flags hold unless a
    `log-` setting is set."""

    @property
    def serves_both_families(self) -> bool:
        return "http_address" not in self.model_fields_set

    @property
    def only_address(self) -> str | None:
        """None if the ports bind every address."""
        return None if self.http_address in ("", "0.0.0.0", "::") else self.http_address

    @property
    def shares_tenants(self) -> bool:
        """Any other provisioner may keep something on the machine that it runs on."""
        return self.provisioner == NATIVE

    @property
    def that_replicas_share(self) -> dict[str, Any]:
        """Replicas that differ in these would undo each other's work."""
        return self.model_dump(mode="json", include=_DECIDING)

    @property
    def honoured_namespaces(self) -> tuple[str, ...]:
        return self.stack_namespaces or (self.namespace,)


def flag_name(field: str) -> str:
    return field.replace("_", "-")


def variable_name(field: str) -> str:
    return ENV_PREFIX + field.upper()


def written_default(field: str) -> str:
    """As it would be given to the flag."""
    match default := Settings.model_fields[field].get_default(call_default_factory=True):
        case bool():
            return str(default).lower()
        case float():
            return format_duration(default)
        case tuple():
            return ",".join(default)
    return str(default)


def load_settings() -> Settings:
    try:
        settings = Settings()
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field, cause = str(error["loc"][0]), error["msg"].removeprefix("Value error, ")
        where = f"--{flag_name(field)} ({variable_name(field)})"
        raise NeedsChange(
            "BadSetting", f"bad value {error['input']!r} for {where}: {cause}"
        ) from None
    if settings.syncer_service and not settings.syncer_port:
        raise NeedsChange("BadSetting", "syncer-service needs a syncer-port other than 0")
    lease, deadline = settings.leader_elect_lease_duration, settings.leader_elect_renew_deadline
    if not lease > deadline > 1.2 * settings.leader_elect_retry_period:
        message = "the election needs lease-duration > renew-deadline > 1.2 times retry-period"
        raise NeedsChange("BadSetting", message)
    return settings
