"""What every step of one pass is handed."""

from dataclasses import dataclass

from tenantry.apply.applier import OwnedObjects
from tenantry.apply.drift import DriftWatch
from tenantry.kube.client import Client
from tenantry.kube.discovery import Discovery
from tenantry.kube.objects import Key, Object
from tenantry.kube.subject import Subject


@dataclass(frozen=True, kw_only=True)
class Install:
    client: Client
    discovery: Discovery
    drift: DriftWatch
    kubevirt: Subject
    owned: OwnedObjects

    @property
    def namespace(self) -> str:
        return self.kubevirt.key.namespace

    @property
    def notes(self) -> Object:
        """Kept in the inventory, since upstream's CRD would drop them from the status."""
        return self.owned.inventory.notes

    def key(self, name: str) -> Key:
        return Key(self.namespace, name)

    def warn(self, condition_type: str, message: str | None) -> None:
        """It stands until the step that gave it runs again and gives None."""
        warnings = self.notes.setdefault("warnings", {})
        warnings.pop(condition_type, None)
        if message:
            warnings[condition_type] = message
