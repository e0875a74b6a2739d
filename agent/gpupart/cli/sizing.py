"""The commands that say what a machine will offer, and which machine a pod needs."""

from collections.abc import Callable
from typing import Any

import click

from gpupart.catalog.clouds import KNOWN, MachineType, instance_type
from gpupart.cli.choosing import config_files, profile_argument
from gpupart.cli.options import files_option, on_host
from gpupart.cli.output import Output
from gpupart.host.host import Host
from gpupart.host.session import Session
from gpupart.integrations import capacity as offline
from gpupart.integrations import fit as fitting
from gpupart.integrations.fit import Fit
from gpupart.model.errors import BadInput, Impossible, NoDriver
from gpupart.model.wording import columns, quote
from gpupart.planning.resolve import fault_error, resolve
from gpupart.planning.resources import Strategy
from gpupart.profiles.rules import Profile

_STRATEGIES = click.Choice(["single", "mixed"], case_sensitive=False)
CLOUDS = click.Choice(["aws", "azure", "gcp", "oci"], case_sensitive=False)
strategy_option = click.option(
    "--strategy", type=_STRATEGIES, default="mixed", help="How the device plugin names devices. Default: mixed."
)
_NAME_ONE = "Name a machine, as in --gpus H100-80:8 or --instance-type p5.48xlarge."


def machine_options(command: Callable[..., Any]) -> Callable[..., Any]:
    gpus = click.option("--gpus", multiple=True, metavar="MODEL:N", help="A machine of known GPUs, such as H100-80:8.")
    types = click.option(
        "--instance-type",
        "types",
        multiple=True,
        metavar="TYPE",
        help="A cloud's machine, such as p5.48xlarge; or any other, as TYPE=MODEL:N.",
    )
    return gpus(types(command))


def machines_from(gpus: tuple[str, ...], types: tuple[str, ...]) -> list[MachineType]:
    return [*map(MachineType, gpus), *map(instance_type, types)]


def some_machines(gpus: tuple[str, ...], types: tuple[str, ...]) -> list[MachineType]:
    if not gpus and not types:
        raise BadInput(f"this works offline, and does not look at this host's GPUs. {_NAME_ONE}")
    return machines_from(gpus, types)


def one_machine(gpus: tuple[str, ...], types: tuple[str, ...]) -> MachineType:
    first, *others = some_machines(gpus, types)
    if others:
        raise BadInput("this takes one machine. Give one --gpus, or one --instance-type.")
    return first


@click.command()
@profile_argument
@files_option
@machine_options
@strategy_option
@on_host
def capacity(
    out: Output,
    host: Host,
    profile: str | None,
    files: tuple[str, ...],
    gpus: tuple[str, ...],
    types: tuple[str, ...],
    strategy: Strategy,
) -> int:
    """Show the resources that a node will advertise with PROFILE. Without a machine, that is this host.

    \b
      gpupart capacity all-balanced --gpus H100-80:8
      gpupart capacity cpx_nps4 --instance-type BM.GPU.MI300X.8 --strategy single
    """
    chosen, machine = host.library(config_files(files)).find(profile), None
    if gpus or types:
        offer = offline.capacity(chosen, machine := one_machine(gpus, types), strategy)
        resources, warnings = offer.resources, offer.warnings
    else:
        resources, warnings = _on_this_host(host, chosen, strategy)
    out.line(f"With {quote(chosen.name)} and the {strategy} strategy, {machine or 'this host'} offers:")
    for line in columns([(name, str(number)) for name, number in resources.items()]) or ["nothing"]:
        out.line(f"  {line}")
    out.warn(warnings)
    return out.document(
        0,
        profile=chosen.name,
        hash=chosen.hash,
        strategy=strategy,
        machine=machine,
        resources=resources,
        warnings=warnings,
    )


def _on_this_host(host: Host, profile: Profile, strategy: Strategy) -> tuple[dict[str, int], tuple[str, ...]]:
    with Session.reading(host) as session:
        inventory = session.observe()
    if not inventory.devices:
        raise NoDriver(f"this host has no NVIDIA or AMD GPU. {_NAME_ONE}")
    target = resolve(profile, inventory)
    if faults := target.faults or inventory.faults:
        raise fault_error(faults)
    if not target.is_complete:
        raise Impossible(f"this driver lists MIG profiles only once MIG is on. {_NAME_ONE}")
    return offline.advertised(profile, inventory, target, strategy), target.warnings


@click.command()
@click.argument("requests", nargs=-1, required=True, metavar="REQUEST...")
@machine_options
@click.option("--cloud", "clouds", type=CLOUDS, multiple=True, help="All of this cloud's known machines.")
@click.option("--profile", "profiles", multiple=True, help="Try only these. Default: the built-in ones and the files'.")
@files_option
@click.option("--strategy", type=_STRATEGIES, help="With single, a slice counts as nvidia.com/gpu or amd.com/gpu.")
@click.option("--limit", type=click.IntRange(1), default=10, metavar="N", help="List the best N. JSON has them all.")
@on_host
def fit(
    out: Output,
    host: Host,
    requests: tuple[str, ...],
    gpus: tuple[str, ...],
    types: tuple[str, ...],
    clouds: tuple[str, ...],
    profiles: tuple[str, ...],
    files: tuple[str, ...],
    strategy: Strategy | None,
    limit: int,
) -> int:
    """Rank the machines and profiles that cover one pod's needs, by least waste.

    A REQUEST is RESOURCE=N, devices=N for any kind, or gpu-memory=SIZE for the least that each device has. The
    options for machines are repeatable; without any, every known instance type is a candidate.

    \b
      gpupart fit nvidia.com/gpu=3
      gpupart fit nvidia.com/mig-2g.20gb=5 --gpus H100-80:2 --gpus H100-80:4
      gpupart fit devices=2 gpu-memory=30G --cloud aws
    """
    need, library = fitting.Need.parse(requests), host.library(config_files(files))
    machines = [*machines_from(gpus, types), *(each for each in KNOWN if each.cloud in clouds)] or KNOWN
    if library.faults:
        raise library.faults[0]
    chosen = [library.find(name) for name in dict.fromkeys(profiles)] or library.profiles
    fits, misfits = fitting.fit(need, dict.fromkeys(machines), chosen, not profiles, strategy)
    warnings = [
        *(f"{error} It is left out." for error in ([] if profiles else library.errors)),
        *dict.fromkeys(warning for each in fits[:limit] for warning in each.offer.warnings),
    ]
    if fits:
        for line in columns([("MACHINE", "PROFILE", "TAKES", "SPARE GPUS", "PODS"), *map(_row, fits[:limit])]):
            out.line(line)
        if len(fits) > limit:
            out.line(f"and {len(fits) - limit} more.")
    else:
        out.error("\n".join(["nothing fits.", *(f"{each.machine}: {each.reason}" for each in misfits)]))
    out.warn(warnings)
    return out.document(0 if fits else 2, fits=list(map(_entry, fits)), misfits=misfits, warnings=warnings)


def _row(fit: Fit) -> tuple[str, ...]:
    takes = ", ".join(f"{n} {each.resource} of {each.memory_mib / 1024:.1f} GiB" for each, n in fit.taken.items())
    return (str(fit.offer.machine), fit.offer.profile.name, takes, f"{fit.spare_gpus:g}", str(fit.pods))


def _entry(fit: Fit) -> dict[str, Any]:
    offer = fit.offer
    return {
        "machine": offer.machine,
        "profile": offer.profile.name,
        "strategy": offer.strategy,
        "resources": offer.resources,
        "takes": [{"resource": d.resource, "memory_mib": d.memory_mib, "count": n} for d, n in fit.taken.items()],
        "spare_gpus": fit.spare_gpus,
        "spare_memory_mib": fit.spare_mib,
        "pods": fit.pods,
    }
