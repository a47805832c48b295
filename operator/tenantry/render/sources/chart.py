"""A Helm chart. Its digest is that of its archive, be it in a repository or in a registry."""

import re
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange, Transient
from tenantry.render import limits
from tenantry.render.sources.chart_versions import EXACT, Ranges
from tenantry.render.transport.archive import unpack
from tenantry.render.transport.deadline import Deadline, in_thread
from tenantry.render.transport.folder import Folder, split
from tenantry.render.transport.reference import DIGEST, parse_reference
from tenantry.render.transport.spec import Credentials, Pinned, invalid, text_field
from tenantry.render.transport.streams import ByteLimit, MeteredReader

if TYPE_CHECKING:
    from tenantry.render.sources.chart_repository import ChartRepository, Listing
    from tenantry.render.transport.registry import Registry

_REPO = re.compile(r"(https?|oci)://(\w[\w.-]*|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[^\s?#@]*)?")
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")
_LAYERS = ("application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip")
_IN_REGISTRY = re.compile(r"(oci://[^\s@]+)/([^/:@]+)(?::([\w.+-]+))?(?:@(sha256:\w+))?")
_LISTINGS_KEPT = 64
_LONGEST_VERSION = 128


@dataclass(frozen=True)
class _Origin:
    repo: str
    name: str
    insecure: bool
    credentials: Credentials = field(repr=False)

    @classmethod
    def of(cls, source: Object, credentials: Credentials) -> "_Origin":
        repo, name = text_field(source, "chart", "repo"), text_field(source, "chart", "name")
        if not _REPO.fullmatch(repo):
            raise invalid(
                "source.chart.repo must be an https, http or oci URL;"
                " credentials belong in the Secret that secretName names"
            )
        if not _NAME.fullmatch(name):
            raise invalid(f"source.chart.name {name[:100]!r} is not a chart's name")
        return cls(repo.rstrip("/"), name, source.get("insecure") is True, credentials)

    def pinned(self, digest: str, version: str, url: str | None = None) -> Pinned:
        chart = {"repo": self.repo, "name": self.name, "version": version}
        chart |= {"url": url} if url else {}
        return Pinned(digest, {"chart": chart, "insecure": self.insecure})

    def pointed_to(self, url: str) -> tuple["_Origin", str | None]:
        """The registry that its index names, and the tag or digest if the address has one."""
        if not ((match := _IN_REGISTRY.fullmatch(url)) and _REPO.fullmatch(match[1])):
            raise invalid(f"{self.repo}/index.yaml gives the chart no valid URL")
        credentials = self.credentials
        if urlsplit(match[1]).netloc != urlsplit(self.repo).netloc:
            credentials = {
                k: v for k, v in credentials.items() if k not in ("username", "password")
            }
        other = replace(self, repo=match[1], name=match[2], credentials=credentials)
        return other, match[4] or match[3]

    def lacks(self, wanted: str) -> Transient:
        which = f"version {wanted}" if wanted else "release"
        return Transient("SourceNotFound", f"{self.repo} has no {which} of the chart {self.name}")

    def registry(self, deadline: Deadline) -> AbstractContextManager["Registry"]:
        from tenantry.render.transport.registry import Registry

        address = f"{self.repo.removeprefix('oci://')}/{self.name}"
        reference = parse_reference(address, "source.chart's repo with its name")
        host, _, repository = address.partition("/")
        if reference.repository == address:
            # Unlike an image's, a chart's address always starts with its host.
            reference = type(reference)(host, repository, reference.version)
        return closing(Registry(reference, self.credentials, deadline, insecure=self.insecure))

    def repository(self, deadline: Deadline) -> AbstractContextManager["ChartRepository"]:
        from tenantry.render.sources.chart_repository import ChartRepository

        return closing(
            ChartRepository(self.repo, self.credentials, deadline, insecure=self.insecure)
        )


class Chart:
    def __init__(self) -> None:
        self._listings: dict[tuple[str, str], Listing] = {}
        self._ranges = Ranges()

    async def pin(self, source: Object, credentials: Credentials) -> Pinned:
        origin = _Origin.of(source, credentials)
        wanted = text_field(source, "chart", "version", "").strip()
        if (chosen := source["chart"].get("chosen")) is not None:
            wanted = await self._allowed(chosen, wanted)
        if origin.repo.startswith("oci://"):
            return await self._pin_in_registry(origin, wanted)
        return await self._pin_in_repository(origin, wanted)

    async def _allowed(self, chosen: object, wanted: str) -> str:
        """An instance gave `chosen`, so it goes nowhere before it is known to be a version."""
        text = chosen if isinstance(chosen, str) and len(chosen) <= _LONGEST_VERSION else ""
        if EXACT.fullmatch(text) and await self._ranges.newest(wanted, [text]):
            return text
        message = f"the chart's version must be one exact version in the range {wanted or '*'}"
        raise NeedsChange("VersionNotAllowed", message)

    async def _pin_in_registry(self, origin: _Origin, wanted: str) -> Pinned:
        version: str | None = wanted
        if not EXACT.fullmatch(wanted):
            tags = await in_thread(lambda deadline: _versions_in_registry(origin, deadline))
            # Helm sees only these. The others count where it would find nothing.
            strict = [tag for tag in tags if EXACT.fullmatch(tag) and not tag.startswith("v")]
            version = await self._ranges.newest(wanted, strict)
            version = version or await self._ranges.newest(wanted, tags)
        if not version:
            raise origin.lacks(wanted)
        return origin.pinned(await in_thread(partial(_layer, origin, version)), version)

    async def _pin_in_repository(self, origin: _Origin, wanted: str) -> Pinned:
        key = origin.repo, origin.name
        listing = await in_thread(partial(_listing, origin, self._listings.get(key)))
        self._listings.pop(key, None)
        self._listings[key] = listing
        if len(self._listings) > _LISTINGS_KEPT:
            del self._listings[next(iter(self._listings))]
        _, releases = listing
        if not (version := await self._ranges.newest(wanted, releases)) or version not in releases:
            raise origin.lacks(wanted)
        url, digest = releases[version].url, releases[version].digest
        if not DIGEST.fullmatch(digest):
            if url.startswith("oci://"):
                registry, tag = origin.pointed_to(url)
                digest = await in_thread(partial(_layer, registry, tag or version))
                # Until the index changes, since registries ration these requests.
                releases[version] = replace(releases[version], digest=digest)
            else:
                digest = await in_thread(partial(_archive_digest, origin, url))
        return origin.pinned(digest, version, url)

    async def fetch(self, pinned: Pinned, credentials: Credentials, into: Path) -> None:
        origin = _Origin.of(pinned.spec, credentials)
        if (url := text_field(pinned.spec, "chart", "url", "")).startswith("oci://"):
            origin, _ = origin.pointed_to(url)

        def work(deadline: Deadline) -> None:
            if origin.repo.startswith("oci://"):
                budget = ByteLimit(f"the chart {origin.name}", limits.MAX_DOWNLOAD, deadline)
                with origin.registry(deadline) as oci, oci.blob(pinned.digest, budget) as stream:
                    _unpack(stream, into, deadline)
            else:
                with origin.repository(deadline) as http, http.archive(url) as stream:
                    _unpack(stream, into, deadline)
                    stream.verify(pinned.digest, f"the chart {origin.name} in {origin.repo}")
            if not (into / "Chart.yaml").is_file():
                raise invalid(f"the chart {origin.name} in {origin.repo} has no Chart.yaml")

        await in_thread(work)


def _listing(origin: _Origin, known: "Listing | None", deadline: Deadline) -> "Listing":
    with origin.repository(deadline) as repository:
        return repository.releases(origin.name, known)


def _archive_digest(origin: _Origin, url: str, deadline: Deadline) -> str:
    with origin.repository(deadline) as repository, repository.archive(url) as stream:
        return stream.digest()


def _versions_in_registry(origin: _Origin, deadline: Deadline) -> list[str]:
    """A tag cannot hold a plus, so Helm writes an underscore."""
    with origin.registry(deadline) as registry:
        return [tag.replace("_", "+") for tag in registry.tags()]


def _layer(origin: _Origin, version: str, deadline: Deadline) -> str:
    with origin.registry(deadline) as registry:
        manifest = registry.manifest(version.replace("+", "_"))
    for layer in [] if "manifests" in manifest else manifest["layers"]:
        if layer.get("mediaType") in _LAYERS:
            return str(layer["digest"])
    raise invalid(f"{registry.name}:{version} is not a Helm chart")


def _unpack(stream: MeteredReader, into: Path, deadline: Deadline) -> None:
    folder = Folder(into)
    # The archive holds one folder, named after the chart.
    unpack(stream, folder, deadline, lambda name: split(name)[1:])
    folder.finish()
