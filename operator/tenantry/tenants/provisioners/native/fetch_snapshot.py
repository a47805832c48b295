"""The init container of a restore. It is given the file to write, and a folder to clear."""

import os
import shutil
import ssl
import sys
import urllib.request
from pathlib import Path

_SILENCE_SECONDS = 60


def fetch(file: Path, data_folder: Path) -> None:
    tls = ssl.create_default_context(cadata=os.environ["CA"])
    url = os.environ["URL"]
    with (
        urllib.request.urlopen(url, context=tls, timeout=_SILENCE_SECONDS) as source,
        file.open("wb") as sink,
    ):
        shutil.copyfileobj(source, sink)
    # etcd's tool refuses a folder that exists, and its image has no shell.
    shutil.rmtree(data_folder, ignore_errors=True)


if __name__ == "__main__":
    fetch(*map(Path, sys.argv[1:]))
