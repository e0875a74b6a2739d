"""The commands that write other tools' configuration from a profile."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from gpupart.cli.choosing import config_files, profile_argument
from gpupart.cli.options import files_option, no_cluster, on_host
from gpupart.cli.output import Output
from gpupart.cli.sizing import CLOUDS, machine_options, machines_from, one_machine, some_machines, strategy_option
from gpupart.host.host import Host
from gpupart.model.errors import BadInput
from gpupart.model.wording import quote
from gpupart.planning.resources import Strategy
from gpupart.profiles.library import Library
from gpupart.profiles.rules import Profile

if TYPE_CHECKING:
    from gpupart.catalog.clouds import MachineType
    from gpupart.integrations.capacity import Capacity
    from gpupart.integrations.manifests import Generated
    from gpupart.integrations.stock import Stock

Words = tuple[str, ...]

_taint_option = click.option(
    "--taint", "taints", multiple=True, metavar="KEY[=VALUE][:EFFECT]", help="A taint that the nodes keep. Repeatable."
)


@click.group()
def generate() -> None:
    """Write user data, or an autoscaler's or Kueue's configuration, from a profile."""


@generate.command("user-data")
@profile_argument
@files_option
@click.option("--bundle", metavar="URL", help="Where the node gets the bundle. Without it, the image has gpupart.")
@click.option("--sha256", metavar="SUM", help="The bundle's checksum.")
@click.option("--hold", is_flag=True, help="Keep kubelet down if the GPUs cannot be partitioned.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["cloud-init", "mime", "shell"]),
    default="cloud-init",
    help="mime is for an EC2NodeClass. Default: cloud-init.",
)
@machine_options
@on_host
def user_data(
    out: Output,
    host: Host,
    profile: str | None,
    files: Words,
    bundle: str | None,
    sha256: str | None,
    hold: bool,
    form: str,
    gpus: Words,
    types: Words,
) -> int:
    """Print user data that partitions a new node before its kubelet first starts.

    PROFILE is checked against the machines, if any are named.

    \b
      gpupart generate user-data all-1g --format mime --instance-type p5.48xlarge
      gpupart generate user-data cpx_nps4 --bundle "$URL" --sha256 "$SUM" --hold
    """
    from gpupart.integrations import user_data as writing
    from gpupart.integrations.capacity import resolve_on

    chosen = _find(host.library(config_files(files)), profile)
    warnings = [each for machine in machines_from(gpus, types) for each in resolve_on(chosen, machine)[1].warnings]
    if bundle is None and sha256 is not None:
        raise BadInput("--sha256 is the checksum of a bundle. Add --bundle.")
    script = writing.script(chosen, None if bundle is None else writing.Bundle(bundle, sha256), hold)
    text = writing.FORMATS[form](script)
    if not gpus and not types:
        warnings.append(
            f"nothing has checked that the GPUs can hold {quote(chosen.name)}. Add --instance-type or --gpus."
        )
    if bundle is None:
        warnings.append("this needs gpupart in the node's image. Add --bundle to have it installed.")
    if len(text) > writing.MAX_BYTES:
        warnings.append(f"this is {len(text)} bytes, and EC2 takes {writing.MAX_BYTES}. Put the profile in the image.")
    if chosen.services:
        warnings.append(f"the node's settings need {', '.join(chosen.services)} in `amd.services`; this sets none.")
    out.line(text.rstrip("\n"))
    out.warn(warnings := list(dict.fromkeys(warnings)))
    return out.document(0, profile=chosen.name, hash=chosen.hash, format=form, user_data=text, warnings=warnings)


@generate.command()
@profile_argument
@files_option
@machine_options
@strategy_option
@click.option("--cloud", type=CLOUDS, help="Whose instance types --gpus stands for. Default: the first that has them.")
@click.option("--name", help="The NodePool's. Default: the profile's.")
@click.option("--node-class", default="default", metavar="[GROUP/KIND/]NAME", help="Default: default.")
@click.option(
    "--capacity-type",
    "capacity_types",
    type=click.Choice(["on-demand", "reserved", "spot"]),
    multiple=True,
    default=["reserved", "on-demand"],
    help="Repeatable. Default: reserved and on-demand.",
)
@_taint_option
@on_host
def karpenter(
    out: Output,
    host: Host,
    profile: str | None,
    files: Words,
    gpus: Words,
    types: Words,
    strategy: Strategy,
    cloud: str | None,
    name: str | None,
    node_class: str,
    capacity_types: Words,
    taints: Words,
) -> int:
    """Print a NodePool, and a NodeOverlay for each size of machine.

    Karpenter needs the feature gate NodeOverlay=true.

    \b
      gpupart generate karpenter all-1g --instance-type p5.4xlarge --instance-type p5.48xlarge
      gpupart generate karpenter all-balanced --gpus A100-80:8 --cloud azure --taint nvidia.com/gpu
    """
    from gpupart.integrations import karpenter as writing
    from gpupart.integrations.capacity import capacity
    from gpupart.integrations.pool import Pool, parse_taints

    chosen = _find(host.library(config_files(files)), profile)
    cloud, machines = writing.on_one_cloud(some_machines(gpus, types), cloud, node_class)
    pool = Pool([capacity(chosen, machine, strategy) for machine in machines], parse_taints(taints))
    generated = writing.karpenter(pool, cloud, name, node_class, capacity_types)
    return _print(out, generated, pool.offers, manifests=generated.documents)


@generate.command("cluster-autoscaler")
@profile_argument
@click.option("--provider", type=click.Choice(["aws", "azure", "clusterapi"], case_sensitive=False), required=True)
@files_option
@machine_options
@strategy_option
@click.option("--resource", metavar="NAME", help="The one that Cluster API is told of. Default: the most numerous.")
@_taint_option
@on_host
def cluster_autoscaler(
    out: Output,
    host: Host,
    profile: str | None,
    provider: str,
    files: Words,
    gpus: Words,
    types: Words,
    strategy: Strategy,
    resource: str | None,
    taints: Words,
) -> int:
    """Print the tags or annotations with which a node group scales from zero.

    \b
      gpupart generate cluster-autoscaler all-1g --provider aws --instance-type p4d.24xlarge
      gpupart generate cluster-autoscaler cpx_nps4 --provider clusterapi --gpus MI300X:8
    """
    from gpupart.integrations import autoscaler as writing
    from gpupart.integrations.capacity import capacity
    from gpupart.integrations.pool import Pool, parse_taints

    chosen = _find(host.library(config_files(files)), profile)
    pool = Pool([capacity(chosen, one_machine(gpus, types), strategy)], parse_taints(taints))
    generated = writing.cluster_autoscaler(pool, provider, resource)
    (document,) = generated.documents
    fields = document["metadata"] if provider == "clusterapi" else {"tags": document}
    return _print(out, generated, pool.offers, kubelet_flags=writing.kubelet_flags(pool), **fields)


@generate.command()
@click.argument("profiles", nargs=-1, metavar="[PROFILE[=NODES]]...")
@files_option
@machine_options
@strategy_option
@click.option("--nodes", type=click.IntRange(0, 100_000), metavar="N", help="For each PROFILE that has no =NODES.")
@click.option("--from-cluster", is_flag=True, help="Count what the nodes offer now, with kubectl's credential.")
@click.option("--context", metavar="NAME", help="The kubeconfig's context.")
@click.option(
    "--team", "teams", multiple=True, metavar="NAMESPACE[=SHARE]", help="Repeatable. Default: the namespace default."
)
@click.option("--no-borrowing", is_flag=True, help="Keep each team to its share, even while the rest is idle.")
@click.option(
    "--preempt-up-to",
    type=click.IntRange(0, 999_999_999),
    metavar="PRIORITY",
    help="A team takes its share back only from workloads up to this priority. Default: from any.",
)
@click.option("--gpu-memory", is_flag=True, help="Share out GPU memory, whatever the size of the slices.")
@click.option("--transformation", is_flag=True, help="Print only the part of Kueue's configuration that counts it.")
@click.option("--name", default="gpupart", help="The cohort's and the LocalQueues'. Default: gpupart.")
@_taint_option
@on_host
def kueue(
    out: Output,
    host: Host,
    profiles: Words,
    files: Words,
    gpus: Words,
    types: Words,
    strategy: Strategy,
    nodes: int | None,
    from_cluster: bool,
    context: str | None,
    teams: Words,
    no_borrowing: bool,
    preempt_up_to: int | None,
    gpu_memory: bool,
    transformation: bool,
    name: str,
    taints: Words,
) -> int:
    """Print a ResourceFlavor for each PROFILE, and queues whose quotas are what the nodes offer.

    Name one machine for all the profiles, or one for each in their order.

    \b
      gpupart generate kueue all-1g=4 all-balanced=2 --instance-type p5.48xlarge
      gpupart generate kueue cpx_nps4=2 --gpus MI300X:8 --team research --team guests=0 --preempt-up-to 100
      gpupart generate kueue --from-cluster --team a=3 --team b=1
    """
    from gpupart.integrations import kueue as writing
    from gpupart.integrations.pool import parse_taints
    from gpupart.integrations.stock import Stock

    members = [writing.Team.parse(each) for each in teams or ["default"]]
    queues = writing.Queues(name, members, parse_taints(taints), not no_borrowing, preempt_up_to, gpu_memory)
    library, stock = host.library(config_files(files)), Stock()
    wanted = [_with_nodes(library, each, nodes) for each in profiles or ([] if from_cluster else [None])]
    if context is not None and not from_cluster:
        raise BadInput("--context names a cluster to count. Add --from-cluster.")
    if from_cluster and (nodes is not None or any(number is not None for _, number in wanted)):
        raise BadInput("--from-cluster counts the nodes itself. Leave out the count, or --from-cluster.")
    machines = machines_from(gpus, types) if from_cluster else some_machines(gpus, types)
    if gpus and types:
        raise BadInput("the order of --gpus and --instance-type together is unclear. Use one of them for all.")
    offers = _offers([profile for profile, _ in wanted], machines, strategy) if wanted else []
    for machine in () if wanted else machines:
        stock.add_sizes_of(machine, strategy)
    for offer, (profile, number) in zip(offers, wanted, strict=False):
        if from_cluster or transformation:
            stock.add_sizes(offer)
        elif number is None:
            raise BadInput(f"how many nodes hold {quote(profile.name)}? Give --nodes N, PROFILE=N or --from-cluster.")
        else:
            stock.add_nodes(offer, number)
    if from_cluster:
        _count_cluster(stock, context, [profile for profile, _ in wanted])
    generated = writing.transformation(stock) if transformation else writing.kueue(stock, queues)
    return _print(out, generated, offers, manifests=generated.documents)


def _with_nodes(library: Library, text: str | None, nodes: int | None) -> tuple[Profile, int | None]:
    if text and text not in library.entries and "=" in text:
        text, _, number = text.rpartition("=")
        if not re.fullmatch("[0-9]{1,5}", number):
            raise BadInput(f"{quote(number)} is not a count of nodes. Write it like all-1g=4.")
        nodes = int(number)
    return _find(library, text), nodes


def _offers(profiles: list[Profile], machines: list["MachineType"], strategy: Strategy) -> list["Capacity"]:
    from gpupart.integrations.capacity import capacity

    if len(machines) not in (0, 1, len(profiles)):
        raise BadInput("the machines do not pair with the profiles. Name one for all of them, or one for each.")
    paired = machines * len(profiles) if len(machines) == 1 else machines
    return [capacity(profile, machine, strategy) for profile, machine in zip(profiles, paired, strict=False)]


def _count_cluster(stock: "Stock", context: str | None, profiles: list[Profile]) -> None:
    from gpupart.cluster.api import Api, ApiError
    from gpupart.cluster.node import Node
    from gpupart.cluster.report import applied_label

    try:
        nodes = [Node(raw) for raw in Api(context=context).items("/api/v1/nodes")]
    except ApiError as error:
        raise no_cluster(error) from None
    stock.add_cluster(nodes, (applied_label(each.named) for each in profiles))


def _find(library: Library, name: str | None) -> Profile:
    from gpupart.integrations.pool import as_label

    return as_label(library.find(name))


def _print(out: Output, generated: "Generated", offers: Iterable["Capacity"], **fields: Any) -> int:
    warnings = list(dict.fromkeys([*generated.warnings, *(each for offer in offers for each in offer.warnings)]))
    out.line(generated.as_yaml().rstrip("\n"))
    out.warn(warnings)
    return out.document(0, **fields, notes=generated.notes, warnings=warnings)
