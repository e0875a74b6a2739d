"""AKS's own mig-partition.service, on a host that gpupart takes over."""

import os
import re

from gpupart.host.tree import Tree
from gpupart.profiles import aks

SCRIPT = "/opt/azure/containers/mig-partition.sh"
#: In rising precedence.
_FOLDERS = ("/lib/systemd/system", "/usr/lib/systemd/system", "/run/systemd/system", "/etc/systemd/system")


def is_our_script(text: str | None) -> bool:
    return "gpupart" in (text or "")


def profile_of(tree: Tree) -> str | None:
    """What the unit would ask its script for."""
    units = [text for folder in _FOLDERS if (text := tree.text(f"{folder}/{aks.UNIT}"))]
    drop_ins = {
        name: tree.text(f"{folder}/{name}") or ""
        for folder in (f"{each}/{aks.UNIT}.d" for each in _FOLDERS)
        for name in (os.listdir(tree.at(folder)) if tree.at(folder).is_dir() else ())
        if name.endswith(".conf")
    }
    text = "\n".join([*units[-1:], *(drop_ins[name] for name in sorted(drop_ins))])
    # These files override Environment=, wherever they are named.
    files = (tree.text(path) or "" for path in re.findall(r"(?m)^\s*EnvironmentFile\s*=\s*-?(/\S+)", text))
    return aks.name_in_unit("\n".join([text, *files]))
