"""The variables of a stack's template. Live children are fetched only for kinds that it reads."""

from collections.abc import ItemsView, ValuesView
from typing import Any

from tenantry.kube.objects import Object, only
from tenantry.kube.problems import NeedsChange


class ChildrenNeeded(NeedsChange):
    """Render again, with the children of that `kind`."""

    REASON = "ChildrenNeeded"

    def __init__(self, kind: str) -> None:
        super().__init__(self.REASON, kind)
        self.kind = kind


class Children(dict[str, Any]):
    """A kind that has not been fetched is there with None."""

    __module__ = "builtins"  # Or Jinja's errors would spell out where it is defined.

    def __getitem__(self, kind: str) -> Any:
        if (objects := super().__getitem__(kind)) is None:
            raise ChildrenNeeded(kind)
        return objects

    def get(self, kind: str, default: Any = None) -> Any:
        return self[kind] if kind in self.keys() else default

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        return {kind: self[kind] for kind in self}.items()

    def values(self) -> ValuesView[Any]:  # type: ignore[override]
        return dict(self.items()).values()


def variables_of(instance: Object) -> Object:
    variables = only(instance, "apiVersion", "kind", "values", "tenant")
    variables["spec"] = instance.get("spec") or {}
    variables["metadata"] = {"labels": {}, "annotations": {}, **instance.get("metadata", {})}
    if "children" in instance:
        variables["children"] = Children(instance["children"])
    return variables
