"""What an owner's inventory remembers beside its objects, from one pass to the next.

It is a stored format, so a field's name on the wire never changes. One that has its default is not
stored, and one that this release does not know is kept.
"""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from tenantry.kube.objects import Object


class _Notes(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, extra="allow", defer_build=True
    )


class FailedHook(_Notes):
    event: str
    part: str
    why: str


class HookProgress(_Notes):
    release: str
    passed: list[str]
    """Single hooks, and the events all of whose hooks have passed."""
    failed: FailedHook | None = None


class Healthy(_Notes):
    """A step as it last was when it was healthy, which a failed upgrade goes back to."""

    inputs: str
    outputs: list[str]
    """The stored output of each of its directories."""
    charts: list[str]
    release: str
    version: int
    chart: str


class Attempt(_Notes):
    """An upgrade that has not been healthy yet."""

    outputs: list[str]
    since: str
    failure: str | None = None
    """Once it has been given up."""
    inputs: str = ""
    """The last that were found to render to it."""
    rollback: int = 0
    """The revision of the release that undoes it."""


class Memo(_Notes):
    """What took a program to find out, so that no later pass runs that again."""

    inputs: str
    result: Any = None


class StepNotes(_Notes):
    position: int = 0
    """Among all the instance's steps. Later ones are deleted first."""
    namespace: str | None = None
    """In a tenant, if that is not `default`."""
    keeps_names: bool = False
    reads: list[str] = []
    """The kinds of earlier steps' children that its templates have asked for."""
    references: Memo | None = None
    """The names in `valuesFrom`."""
    chosen: Memo | None = None
    """The chart of the version that the instance has chosen."""
    release: str | None = None
    """A hash of what was last applied with Helm, or empty. None before the first apply."""
    charts: list[str] = []
    """Which of the stored outputs make up that release."""
    pending: list[str] = []
    """Which make up one that is rendered and not applied yet."""
    pending_chart: str = ""
    owed: str | None = None
    """The event whose hooks have yet to pass."""
    hooks: HookProgress | None = None
    refresh: str | None = None
    """A hash of the last request to render again."""
    release_name: str | None = None
    """If that is not the instance's."""
    version: int = 0
    """The release's last revision, applied or not."""
    deployed: int = 0
    """The one that was applied last."""
    chart: str = ""
    """Its name and version."""
    is_recorded: bool = False
    """Whether Helm's Secrets say all that."""
    has_history: bool = False
    """Whether those that Helm itself has written under that name are this step's too."""
    healthy: Healthy | None = None
    attempt: Attempt | None = None

    @property
    def has_begun(self) -> bool:
        """Whether a chart has been rendered for it."""
        return self.release is not None or bool(self.version)

    def copy_step(self, other: "StepNotes") -> None:
        copied = other.model_copy(deep=True)
        for name in StepNotes.model_fields:
            setattr(self, name, getattr(copied, name))


class _OfAnInstance(StepNotes):
    """With the notes of the step that has no name."""

    steps: dict[str, StepNotes] = {}
    slots: list[str] = []
    """Its other inventories: one for each further cluster."""
    revision: str | None = None
    trial: int | None = None
    """The generation at which it was moved to that revision, until it has been healthy since."""
    has_output: bool = False
    outputs: Memo | None = None
    """Why some outputs could not be worked out, and the kinds that they read."""
    retry: str | None = None
    """A hash of the last request to run failed Jobs again."""
    reported: str | None = None
    """A hash of the last event, for a kind with no room in its status."""
    has_left: bool = False
    """Whether there is a record of objects that it has let go of."""
    namespace_uid: str | None = None
    predecessor: str | None = None
    """The UID and the slot of the instance that this one goes on from, until all is applied."""
    rendered_for: str | None = None
    """The cluster's earlier name, which is among the inputs of the chart's stored output."""
    root: str = ""
    """The root namespace of the tenant that it is applied to."""

    @property
    def of_steps(self) -> dict[str, StepNotes]:
        return {"": self, **self.steps}

    def of_step(self, name: str) -> StepNotes:
        return self.steps.setdefault(name, StepNotes()) if name else self

    def forget_step(self, name: str) -> None:
        if name:
            self.steps.pop(name, None)
        else:
            self.copy_step(StepNotes())


class Stage(StrEnum):
    """Of etcd's way from one member to three."""

    ALONE = "alone"
    """The lone member is being given the flags and the certificate of one that has peers."""
    STARTING = "starting"
    """The other two have pods, which are turned away. Up to here it can be taken back."""
    JOINING = "joining"
    GROWN = "grown"


class Growth(_Notes):
    stage: Stage
    members: int = 1
    """How many etcd has listed, learners included. One that joins must be told exactly those."""


class _OfAControlPlane(_Notes):
    addresses: dict[str, str] = {}
    """Of its Services, which running pods have in their files."""
    preflight: str | None = Field(None, alias="rehearsed")
    """A hash of the upgrade whose programs were seen to start."""
    restored: bool = False
    """It has been given the data of `spec.restoreFrom`."""
    restores: list[str] = []
    """When it was restored in place."""
    restore_tool: tuple[str, bool] | None = None
    """An image of etcd, and whether it has the program that restores a snapshot."""
    raised_etcd_quota: int | None = Field(None, alias="raised etcd quota")
    admitted_etcd_member: str = Field("", alias="etcd-admission")
    etcd_growth: Growth | None = None


class TrustInputs(_Notes):
    manifests: list[Object]
    rotation: Object


class _OfAKubeVirt(_Notes):
    """Upstream's CRD would drop these from the status."""

    synced: str | None = None
    """A hash of the inputs of the last whole sync."""
    warnings: dict[str, str] = {}
    has_inherited: bool = False
    inherited: dict[str, str] = {}
    """The annotations that hold virt-operator's configuration."""
    backed_up_for: str | None = None
    blocked: list[str] = []
    """The CRDs whose objects cannot be changed until the components are ready for them."""
    canary_passed: str | None = None
    crd_seen: str | None = None
    job_failure: tuple[str, str] | None = None
    """The name of the Job that writes the install strategy, and how it failed."""
    trust: TrustInputs | None = None
    """What the renewal of certificates needs, when there is no strategy to read it from."""


class Notes(_OfAnInstance, _OfAControlPlane, _OfAKubeVirt):
    def wire(self) -> Object:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
