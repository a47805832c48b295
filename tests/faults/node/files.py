"""The check that matters most: what a workload wrote stays until a user deletes its claim.

It reads the nodes' disks, so it also holds while a tenant sleeps, is restored or has lost its etcd.
"""

from dataclasses import dataclass, field
from pathlib import Path

from tests.faults.safety import Harm


@dataclass
class Volume:
    title: str
    files: dict[str, str] = field(default_factory=dict)
    """Those whose writing was acknowledged."""
    folder: Path | None = None
    is_given_up: bool = False
    """Set before its claim, or what that is in, is deleted."""


class Files:
    def __init__(self, dev_folder):
        self.volumes = []
        self._dev_folder = dev_folder

    def new_volume(self, title):
        self.volumes.append(Volume(title))
        return self.volumes[-1]

    def record(self, volume, name, text):
        places = (f"node/volumes/*/{name}", f"workers/*/node/volumes/*/{name}")
        found = {path.parent for place in places for path in self._dev_folder.glob(place)}
        if len(found) != 1 or volume.folder not in (None, *found):
            raise Harm(f"{name} of {volume.title} is in {found}, and not in {volume.folder}")
        [volume.folder] = found
        volume.files[name] = text

    def check(self):
        """Returns how many files it has read."""
        count = 0
        for volume in list(self.volumes):
            for name, text in {} if volume.is_given_up else list(volume.files.items()):
                if _text_of(volume.folder / name) != text and not volume.is_given_up:
                    raise Harm(f"{volume.title} has lost the file {name}")
                count += 1
        return count

    def assert_the_rest_are_gone(self):
        for volume in self.volumes:
            assert not (volume.is_given_up and volume.folder and volume.folder.exists()), volume


def _text_of(path):
    try:
        return path.read_text().strip()
    except FileNotFoundError:
        return None
