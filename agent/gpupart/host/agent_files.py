"""What the agent's pod keeps on its host: its own release, the boot units, and the chart's settings."""

from gpupart.host import install
from gpupart.host.host import CHART_SETTINGS, CONFIG_DIR, STATE_DIR
from gpupart.host.install import Bundle
from gpupart.host.state import MIRROR_FILE
from gpupart.host.tree import Tree
from gpupart.host.units import BOOT_UNIT, FOLDER, Options
from gpupart.model.errors import BadInput

_SETTINGS = f"{CONFIG_DIR}/{CHART_SETTINGS}"
_HEADING = "# Written by the agent from its chart's host.settings. A key in config.yaml replaces the same key here.\n"


def launcher(prefix: str, bundle: Bundle) -> str:
    """Of exactly this release, whatever else the host has."""
    return f"{prefix}/releases/{bundle.release}/bin/gpupart"


def put_program(tree: Tree, prefix: str, bundle: Bundle) -> None:
    if _is_the_owners(tree, prefix):
        raise BadInput(f"the host's own installation of gpupart is in {prefix}. Set another `host.prefix`.")
    install.put_release(tree, bundle, prefix)


def put_settings(tree: Tree, settings: str) -> None:
    if settings:
        tree.write(_SETTINGS, f"{_HEADING}{settings}\n")
    else:
        tree.remove(_SETTINGS)


def put_units(tree: Tree, prefix: str, bundle: Bundle) -> None:
    """Unless the host's owner has installed some."""
    folders = (FOLDER, "/usr/lib/systemd/system", "/lib/systemd/system")
    if has_our_units(tree) or not any(tree.has(f"{folder}/{BOOT_UNIT}") for folder in folders):
        install.install(tree, Options(prefix, by_agent=True), None, bundle)


def has_our_units(tree: Tree) -> bool:
    return (install.installed_options(tree) or Options()).by_agent


def remove_the_rest(tree: Tree, prefix: str) -> None:
    """Once the units have gone. The saved profile stays, and so does a bundle that the owner's units run."""
    put_settings(tree, "")
    tree.remove(f"{STATE_DIR}/{MIRROR_FILE}")
    if not _is_the_owners(tree, prefix):
        install.remove_bundle(tree, prefix)


def _is_the_owners(tree: Tree, prefix: str) -> bool:
    theirs = install.installed_options(tree)
    return bool(theirs and not theirs.by_agent and tree.at(f"{theirs.prefix}/current") == tree.at(f"{prefix}/current"))
