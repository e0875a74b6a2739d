"""The node agent, and the commands that it runs on its host."""

import json
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpupart.cli.options import chosen_sim, open_host, reporting, sim_option
from gpupart.cli.output import Output, echo, plain
from gpupart.cli.progress import LogProgress
from gpupart.model.codec import decode, encode
from gpupart.model.errors import BadInput, GpupartError
from gpupart.model.wording import quote

if TYPE_CHECKING:
    from gpupart.cluster.api import Api

namespace_option = click.option(
    "--namespace", envvar="POD_NAMESPACE", default="gpupart", help="Where the profile ConfigMaps are."
)
settings_option = click.option(
    "--settings", envvar="GPUPART_AGENT_SETTINGS", default="", metavar="YAML", help="The chart's `agent`."
)
port_option = click.option(
    "--port", type=click.IntRange(0, 65535), default=9412, help="For /healthz, /readyz and /metrics."
)


def log(text: str) -> None:
    echo(plain(text), err=True)


def check_names(**names: str) -> None:
    for what, name in names.items():
        if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name):
            raise BadInput(f"the {what} {quote(name)} is not a Kubernetes name. Use lower case, digits, . and -")


def connect() -> "Api":
    from gpupart.cluster.api import Api, ApiError

    try:
        (api := Api()).load_credential()
    except ApiError as error:
        raise BadInput(f"{error}. Give the pod its service account's token, or set KUBECONFIG.") from None
    return api


def stop_on_signals(stop: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop())


@click.command()
@click.option("--node", envvar="NODE_NAME", required=True, metavar="NAME", help="This Node's name. Also NODE_NAME.")
@namespace_option
@settings_option
@port_option
@click.option("--host-root", metavar="DIR", help="In a pod: where the host's / is mounted. Installs gpupart there.")
@click.option("--prefix", default="/opt/gpupart-agent", metavar="DIR", help="With --host-root: where on the host.")
@click.option("--units/--no-units", default=True, help="With --host-root: install the boot units too.")
@click.option("--host-settings", envvar="GPUPART_HOST_SETTINGS", default="", metavar="YAML", help="With --host-root.")
@click.option("--cleanup", is_flag=True, help="Remove what the agent has put on this node, then idle.")
@sim_option
def agent(
    node: str,
    namespace: str,
    settings: str,
    port: int,
    host_root: str | None,
    prefix: str,
    units: bool,
    host_settings: str,
    cleanup: bool,
) -> None:
    """Keep this node partitioned as its label says: cordon, drain, apply and verify.

    The Helm chart runs this on each GPU node. Outside a pod it uses kubectl's credential, and installs nothing.

    \b
      gpupart agent --node gpu-1 --settings '{drain: {maxPriority: 1000}}'
    """
    from gpupart.cli.pod_host import PodHost
    from gpupart.cluster.agent.cleanup import clean_up
    from gpupart.cluster.agent.hostlink import HostLink
    from gpupart.cluster.agent.loop import Agent
    from gpupart.cluster.agent.monitor import Monitor
    from gpupart.cluster.agent.settings import parse_agent_settings
    from gpupart.cluster.agent.view import View

    try:
        check_names(node=node, namespace=namespace)
        parsed = parse_agent_settings(settings)
        pod_host = PodHost.open(host_root, prefix, units, host_settings) if host_root is not None else None
        api, monitor = connect(), Monitor()
        monitor.serve(port)
    except GpupartError as error:
        sys.exit(Output().fail(error))

    sim = ["--sim", folder] if (folder := chosen_sim()) else []
    if sim:
        Output().mark_simulated()
    if cleanup:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        clean_up(api, node, parsed.vendor_labels, pod_host.clean if pod_host else lambda: None, log)
        log(f"{node} is clean. Its GPUs keep their partitions until it reboots.")
        monitor.is_ready = lambda: True
        while True:  # a DaemonSet would start it again
            time.sleep(0.5)
    host = HostLink([sys.executable, "-m", "gpupart", *sim], os.environ)
    if pod_host:
        host = replace(
            host, command=[*pod_host.command, *sim], environment=pod_host.environment, prepare=pod_host.prepare
        )
    ask_kubelet = partial(_ask_kubelet, Path(host_root or folder or "/"), parsed.kubelet_dir)
    running = Agent(api, View(api, node, namespace, parsed.config_maps), host, ask_kubelet, parsed, monitor, log)
    stop_on_signals(running.stop)
    log(f"Watching node {node}.")
    running.run()


def _ask_kubelet(root: Path, folder: str) -> dict[str, set[str]]:
    from gpupart.cluster.agent.pod_resources import FOLDERS, SOCKET, gpu_devices
    from gpupart.host.tree import Tree

    host = Tree(root, dry_run=True)
    return gpu_devices([host.at(f"{each}/{SOCKET}") for each in ([folder] if folder else FOLDERS)])


@click.command("for-agent", hidden=True)
@click.argument("verb", type=click.Choice(["survey", "apply"]))
@sim_option
@reporting
def for_agent(_: Output, verb: str) -> int:
    """Private to the agent: an Order on standard input, and the answer on standard output."""
    from gpupart.host.survey import carry_out, survey
    from gpupart.planning.survey import Order

    try:
        order = decode(Order, json.load(sys.stdin))
    except ValueError as error:
        raise BadInput(f"this command is for `gpupart agent` alone, and its input is no order: {error}.") from None
    host = open_host(chosen_sim())
    answer = survey(host, order, os.environ) if verb == "survey" else carry_out(host, order, LogProgress(), os.environ)
    echo(json.dumps(encode(answer)))
    return 0
