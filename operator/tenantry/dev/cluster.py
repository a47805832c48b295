"""`dev up` and `dev down`. Each does only what is left to do, so either may be run again."""

import asyncio
from collections.abc import Awaitable, Callable

from filelock import FileLock

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.controlplane.components import API_SERVER, ETCD
from tenantry.dev.embedded.folder import DevFolder
from tenantry.dev.embedded.host import start_host
from tenantry.dev.embedded.operator import start_operator
from tenantry.dev.embedded.waiting import until
from tenantry.dev.node import images, namespaces
from tenantry.dev.node.build import build_operator
from tenantry.dev.node.chart import install_chart, unless_pods_fail
from tenantry.dev.node.checkout import Checkout
from tenantry.dev.node.requirements import check_machine
from tenantry.dev.worker import lifecycle as workers
from tenantry.dev.worker.images import share_images
from tenantry.kube.conditions import READY, find_condition, is_true
from tenantry.kube.objects import Key
from tenantry.kube.problems import NeedsChange, Transient
from tenantry.programs import packages, processes
from tenantry.programs.files import write_private
from tenantry.tenants.provisioners.local.loopback import packages_for

Say = Callable[[str], None]

_STEP_TIMEOUT = 180
_GRACE = 3


async def up(
    folder: DevFolder, *, operator: bool = True, node: bool = False, say: Say = lambda step: None
) -> None:
    if node:
        check_machine(operator=operator)
    checkout = Checkout.find() if node and operator else None
    if folder.path.exists() and not folder.path.is_dir():
        raise NeedsChange("FolderInUse", f"{folder.path} is not a folder; choose another --dir")
    # What still runs from a folder that was deleted or moved has lost its files.
    if stale := folder.former if folder.state else folder:
        await down(stale)
    _claim(folder, node=node)
    with FileLock(folder.path / ".lock"):
        await install_programs(say, *([packages.COREDNS] if node else []))
        if node:
            await _up_with_node(folder, checkout, say)
        else:
            await _up_as_processes(folder, operator, say)


async def _up_as_processes(folder: DevFolder, operator: bool, say: Say) -> None:
    await _step("Starting the cluster", start_host(folder), folder, say)
    if operator:
        await _step("Starting the operator", start_operator(folder), folder, say)
        await _step("Waiting for ClusterVersion default", _default_version(folder), folder, say)


async def _up_with_node(folder: DevFolder, checkout: Checkout | None, say: Say) -> None:
    await _step("Starting the node", _start_node(folder), folder, say)
    if checkout:
        image = await load_operator_image(folder, checkout, say)
        with namespaces.network_of(folder):
            installed = unless_pods_fail(folder, install_chart(folder, checkout, image))
            await _step("Installing the chart", installed, folder, say)
            ready = unless_pods_fail(folder, _default_version(folder))
            await _step("Waiting for ClusterVersion default", ready, folder, say)


async def load_operator_image(folder: DevFolder, checkout: Checkout, say: Say) -> images.Image:
    """With no deadline: a first build takes as long as its downloads."""
    image = await build_operator(checkout, processes.log_path(folder.path, "build"), say)
    await images.load(folder, image)
    await share_images(folder)
    return image


async def _start_node(folder: DevFolder) -> None:
    if not namespaces.find(folder):
        await workers.remove_all(folder)  # Their links ended with the node.
    node = namespaces.start(folder)
    stand_ins = await asyncio.to_thread(images.stand_ins)
    await namespaces.until_started(folder, node)
    for image in stand_ins:
        await images.load(folder, image)


async def down(folder: DevFolder) -> None:
    """The data stays, but for the workers'.

    What could restart others goes first, and each etcd after its clients.
    """
    if former := folder.former:
        await down(former)
    await workers.remove_all(folder)
    await namespaces.stop(folder)
    identity = folder.state.get("identity")

    def is_ours(process: processes.Process) -> bool:
        own = (
            process.folder in (folder.path, folder.host) or process.folder.parent == folder.tenants
        )
        return own or process.group == identity

    await processes.stop(processes.find_in(folder.path).values(), grace=_GRACE)
    if api_server := processes.find_in(folder.host).get(API_SERVER):
        await processes.stop([api_server], grace=0)
    while found := processes.find(is_ours):
        # They keep no state, and an API server would wait a minute for its watches to end.
        await processes.stop([p for p in found if p.name != ETCD], grace=0)
        await processes.stop(found, grace=_GRACE)


async def install_programs(say: Say, *extra: packages.Package) -> None:
    tools = (packages.KUBECTL, packages.HELM)
    for package in (*packages_for(packages.KUBERNETES_VERSION), *tools, *extra):
        if not package.installed:
            say(f"Installing {package}")
            await packages.install(package, show_progress=True)


def _claim(folder: DevFolder, *, node: bool) -> None:
    """Never mix our files into a folder that holds somebody else's."""
    folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in ("kubeconfig", "host", ".gitignore", *(["node", "workers"] if node else [])):
        if not folder.state and (folder.path / name).exists():
            message = f"{folder.path} already holds a {name} of its own; choose another --dir"
            raise NeedsChange("FolderInUse", message)
    # Its tenants are either processes or pods, and neither can become the other.
    if folder.host.exists() and folder.has_node != node:
        made = "with" if folder.has_node else "without"
        message = f"{folder.path} was made {made} --node; do the same, or choose another --dir"
        raise NeedsChange("FolderInUse", message)
    folder.remember(node=node, path=str(folder.path))
    write_private(folder.path / ".gitignore", b"*\n")


async def _step(title: str, work: Awaitable[object], folder: DevFolder, say: Say) -> None:
    say(title)
    try:
        async with asyncio.timeout(_STEP_TIMEOUT):
            await work
    except TimeoutError:
        raise Transient("Timeout", f"timed out: {title}; see the logs in {folder.path}") from None


async def _default_version(folder: DevFolder) -> None:
    spec = {"kubernetesVersion": packages.KUBERNETES_VERSION}
    wanted = CLUSTER_VERSIONS.new(Key("", "default"), spec=spec)
    async with folder.client() as client:
        if await client.get(CLUSTER_VERSIONS, Key.of(wanted)) is None:
            await client.create(CLUSTER_VERSIONS, wanted)

        async def is_ready() -> bool:
            version = await client.get(CLUSTER_VERSIONS, Key.of(wanted)) or wanted
            ready = find_condition(version, READY) or {}
            if ready.get("status") == "False" and ready["reason"] != "Fetching":
                raise NeedsChange(ready["reason"], f"ClusterVersion default: {ready['message']}")
            return is_true(version, READY)

        await until(is_ready)
