"""The source from which the operator's image and chart come. An installed wheel holds neither."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from tenantry.kube.objects import digest
from tenantry.kube.problems import NeedsChange


@dataclass(frozen=True)
class Checkout:
    path: Path

    @classmethod
    def find(cls) -> "Checkout":
        """The one that this code runs from, or else the one around the working directory."""
        for path in (*Path(__file__).resolve().parents, Path.cwd(), *Path.cwd().parents):
            checkout = cls(path)
            if (path / "Dockerfile").is_file() and (checkout.chart / "Chart.yaml").is_file():
                return checkout
        message = (
            "--node builds the operator from its Dockerfile and charts/tenantry: "
            "run it in a checkout of Tenantry, or add --no-operator"
        )
        raise NeedsChange("NoCheckout", message)

    @property
    def chart(self) -> Path:
        return self.path / "charts" / "tenantry"

    def image_digest(self) -> str:
        """Of the Dockerfile and all that .dockerignore lets in."""
        rules = (self.path / ".dockerignore").read_text().splitlines()
        return self._digest("Dockerfile", *(rule[1:] for rule in rules if rule.startswith("!")))

    def chart_digest(self) -> str:
        return self._digest(self.chart)

    def _digest(self, *roots: str | Path) -> str:
        paths = (p for root in roots for p in (self.path / root, *(self.path / root).rglob("*")))
        files = {str(path.relative_to(self.path)): path for path in paths if path.is_file()}
        return digest(
            {
                name: hashlib.sha256(path.read_bytes()).hexdigest()
                for name, path in files.items()
                if "__pycache__" not in name and ".egg-info" not in name
            }
        )
