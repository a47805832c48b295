"""What the models of all our kinds are built from.

The docstring under a field is its description in the CRD, and a field with no default is required.
"""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from tenantry.api.markers import Int64, RequiredStr, Rule, Time
from tenantry.kube.objects import Key, Object, Resource


class Model(BaseModel):
    # A model is built on first use, so that a command pays only for the kinds that it reads.
    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, frozen=True, defer_build=True
    )
    rules: ClassVar[tuple[Rule, ...]] = ()
    """Those that span several fields."""

    def wire(self) -> Object:
        """As JSON: the fields that were read or given, without defaults and without None."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)


class ObjectMeta(Model):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[Object] = []
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Files that Go's programs write have `creationTimestamp: null`."""
        return {k: v for k, v in given.items() if v is not None} if type(given) is dict else given


class Condition(Model):
    type: str = ""  # Upstream's conditions have none.
    """What it is about, such as Ready."""
    status: RequiredStr = ""
    """Either True or False."""
    reason: str = ""
    """Why, in one word for programs."""
    message: str = ""
    """The object and the cause."""
    observed_generation: Int64 | None = None
    """The generation of the spec that it is about."""
    last_transition_time: Time | None = None
    """When its status last changed."""


class Status(Model):
    """Every field of a status has a default, so that a part of one can be written."""

    observed_generation: Int64 | None = None
    """The generation of the spec that this status is about."""
    conditions: list[Condition] = []
    """Standard conditions. Ready is the one to wait for."""

    def condition(self, type: str) -> Condition | None:
        return next((found for found in self.conditions if found.type == type), None)

    def message_of(self, type: str) -> str:
        return (self.condition(type) or Condition()).message

    @property
    def ready_reason(self) -> str:
        return self.ready.reason

    @property
    def ready(self) -> Condition:
        """An empty one until it has been written."""
        return self.condition("Ready") or Condition()


class Kind(Model):
    """A whole object. The docstring of a subclass is the description of its CRD."""

    resource: ClassVar[Resource]
    short_names: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[tuple[Object, ...]] = ()
    categories: ClassVar[tuple[str, ...]] = ()
    crd_labels: ClassVar[dict[str, str]] = {}
    longest_name: ClassVar[int | None] = None

    metadata: ObjectMeta

    @classmethod
    def of(cls, obj: Object) -> Self:
        return cls.model_validate(obj)

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def is_deleting(self) -> bool:
        return bool(self.metadata.deletion_timestamp)

    def is_true(self, condition_type: str) -> bool:
        """Whether the condition holds for the spec as it is now."""
        found = vars(self)["status"].condition(condition_type) or Condition()
        is_current = found.observed_generation in (None, self.metadata.generation)
        return is_current and found.status == "True"

    def wire(self) -> Object:
        return {
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
        } | super().wire()


def column(name: str, path: str, type: str = "string", **options: Any) -> Object:
    """For `kubectl get`. With `priority=1`, only `-o wide` shows it."""
    return {"name": name, "type": type, "jsonPath": path, **options}


READY = column("Ready", '.status.conditions[?(@.type=="Ready")].status')
MESSAGE = column("Message", '.status.conditions[?(@.type=="Ready")].message')
AGE = column("Age", ".metadata.creationTimestamp", "date")


class Unstructured(Kind):
    """An object of somebody else's kind."""

    status: Object = {}
