"""How a command is told which profile: by an argument, or by mig-parted's flags and variables."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from gpupart.cli.options import chosen_sim, open_host
from gpupart.host.host import Host
from gpupart.model.errors import BadInput, GpupartError
from gpupart.model.inventory import Inventory
from gpupart.profiles.builtin import builtins_for
from gpupart.profiles.rules import Profile


def _complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """Opens no driver, so that it is quick and needs no root."""
    names = [each.name for each in builtins_for(Inventory())]
    with suppress(GpupartError):
        files = [file for file in context.params.get("files") or () if file != "-"]
        names += open_host(chosen_sim(context)).library(files).entries
    return sorted({name for name in names if name.startswith(typed)})


profile_argument = click.argument("profile", required=False, shell_complete=_complete)
profiles_argument = click.argument("profiles", nargs=-1, metavar="[PROFILE]...", shell_complete=_complete)


def mig_parted_options(command: Callable[..., Any]) -> Callable[..., Any]:
    selected = click.option(
        "-c", "--selected-config", "selected", metavar="NAME", shell_complete=_complete, help="The same as PROFILE."
    )
    mode_only = click.option(
        "-m",
        "--mode-only",
        is_flag=True,
        envvar="MIG_PARTED_MODE_CHANGE_ONLY",
        help="Only whether MIG is on counts, and not the instances.",
    )
    return selected(mode_only(command))


def config_files(files: tuple[str, ...]) -> tuple[str, ...]:
    return files or tuple(filter(None, [os.environ.get("MIG_PARTED_CONFIG_FILE")]))


def choose(host: Host, files: tuple[str, ...], profile: str | None, selected: str | None, mode_only: bool) -> Profile:
    if None not in (profile, selected) and profile != selected:
        raise BadInput("PROFILE and -c name different profiles. Leave one out.")
    name = next((each for each in (profile, selected) if each is not None), None)
    chosen = host.library(config_files(files)).find(
        os.environ.get("MIG_PARTED_SELECTED_CONFIG") or None if name is None else name
    )
    return chosen.mode_only() if mode_only else chosen
