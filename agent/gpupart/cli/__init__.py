"""The command line."""

import click

from gpupart import __version__
from gpupart.cli import (
    agent,
    change,
    check,
    completion,
    doctor,
    generate,
    install,
    rollout,
    show,
    simulate,
    sizing,
    sync,
    translate,
)
from gpupart.cli.choosing import debug_option
from gpupart.cli.options import sim_option

__all__ = ["main"]

_EXIT_CODES = """\b
Exit codes:
  0  done, already correct, or nothing to do
  1  the hardware failed or timed out; for assert, it differs
  2  bad input, or a layout that this hardware cannot hold
  3  busy: a process holds a partition, or another gpupart is running
  4  a reboot is needed
  5  no driver
"""


@click.group(context_settings={"help_option_names": ["-h", "--help"]}, epilog=_EXIT_CODES)
@click.version_option(__version__, prog_name="gpupart")
@sim_option
@debug_option
def main() -> None:
    """Keep a node's GPUs partitioned across reboots: NVIDIA MIG and AMD Instinct modes.

    Try it without a GPU: gpupart demo
    """


for _command in (
    show.status,
    show.profiles,
    translate.export,
    translate.convert,
    completion.completion,
    check.plan,
    check.assert_,
    check.validate,
    change.apply,
    change.boot,
    sync.sync,
    sync.gate,
    agent.agent,
    agent.for_agent,
    rollout.controller,
    rollout.rollout,
    sizing.capacity,
    sizing.fit,
    generate.generate,
    install.install,
    install.uninstall,
    doctor.doctor,
    simulate.sim,
    simulate.demo,
):
    main.add_command(_command)
