"""Builds the host bundle: a relocatable CPython with gpupart and its wheels, for hosts that have no Python.

Leaves the tree in build/bundle/gpupart, and its archive and checksum in dist. Needs micromamba and readelf.
"""

import hashlib
import json
import platform
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

PYTHON = "3.13.16"
#: Wheels have to run on this glibc, which is also conda-forge's floor.
WHEELS = "manylinux2014"

REPO = Path(__file__).resolve().parent.parent
WORK = REPO / "build/bundle"
TREE = WORK / "gpupart"
SERIES = PYTHON.rpartition(".")[0]
LIB = f"lib/python{SERIES}"

UNUSED = (
    "test tkinter idlelib turtledemo ensurepip venv sqlite3 curses pydoc_data config-* site-packages __pycache__ "
    "_tkinter* _sqlite3* _curses* readline* _test* _ctypes_test* xx*"
)
#: The Kubernetes client's asyncio twin, and the scripts of our dependencies.
UNUSED_PACKAGES = "bin kubernetes/aio aiohttp* aiohappyeyeballs* aiosignal* frozenlist* multidict* propcache* yarl*"

# The real path, so that an upgrade cannot switch the code under a run. -I keeps the host's Python settings out,
# and no variable is set, so none leaks into modprobe or systemctl.
LAUNCHER = """#!/bin/sh
self=$(readlink -f -- "$0")
exec "${self%/*}/../python/bin/python3" -I -B -m gpupart "$@"
"""


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def elf_files(folder: Path) -> list[Path]:
    def is_elf(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"

    return [path for path in sorted(folder.rglob("*")) if path.is_file() and is_elf(path)]


def add_python(python: Path) -> None:
    conda = WORK / "conda"
    # OpenSSL reads its configuration from a path that is compiled in. That must be one that only root can make.
    create = ["micromamba", "create", "-q", "-y", "--override-channels", "-c", "conda-forge", "-p", str(conda)]
    run(*create, "--relocate-prefix", "/opt/gpupart/current/python", "--no-pyc", f"python={PYTHON}")
    shutil.copytree(conda / LIB, python / LIB, ignore=shutil.ignore_patterns(*UNUSED.split()))
    (python / "bin").mkdir()
    shutil.copy(conda / f"bin/python{SERIES}", python / "bin/python3")
    # Only the libraries that Python itself needs, which it finds by $ORIGIN. NVML and libudev stay the host's.
    todo = elf_files(python)
    while todo:
        for name in re.findall(r"\(NEEDED\).*\[(.+)\]", run("readelf", "-d", todo.pop())):
            if (conda / "lib" / name).exists() and not (python / "lib" / name).exists():
                todo.append(Path(shutil.copy(conda / "lib" / name, python / "lib" / name)))
    if shutil.which("strip"):
        run("strip", "--strip-debug", *elf_files(python))
    packages = (json.loads(path.read_text()) for path in sorted((conda / "conda-meta").glob("*.json")))
    notices = "".join(f"{each['name']} {each['version']}: {each.get('license')}\n" for each in packages)
    (TREE / "NOTICE").write_text(f"python/ holds parts of these conda-forge packages:\n{notices}")
    shutil.rmtree(conda)


def add_wheels(python: Path) -> str:
    run(sys.executable, "-m", "build", "-qq", "--wheel", "--outdir", WORK / "wheel", REPO)
    (wheel,) = (WORK / "wheel").iterdir()
    site = python / LIB / "site-packages"
    target = ["--target", str(site), "--python-version", PYTHON, "--platform", f"{WHEELS}_{platform.machine()}"]
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "install", "--no-compile"]
    run(*pip, *target, "--only-binary=:all:", "-c", REPO / "constraints.txt", wheel)
    for path in (path for pattern in UNUSED_PACKAGES.split() for path in site.glob(pattern)):
        shutil.rmtree(path)
    next(site.glob("gpupart-*.dist-info/direct_url.json")).unlink()
    # Compiled now, since the bundle may be read-only. The Kubernetes client's typed parts are never loaded.
    compile_all = [str(python / "bin/python3"), "-I", "-B", "-m", "compileall", "-q", "-f", "-j0", "-s", str(TREE)]
    unchecked = ["--invalidation-mode", "unchecked-hash"]
    run(*compile_all, *unchecked, "-x", r"kubernetes/client/(api|models)/(?!__init__)", python / LIB)
    return wheel.name.split("-")[1]


def oldest_glibc() -> str:
    needs = (run("readelf", "-V", path) for path in elf_files(TREE))
    versions = {version for text in needs for version in re.findall(r"Name: GLIBC_([\d.]+)", text)}
    return str(max(versions, key=lambda version: [int(part) for part in version.split(".")]))


def fingerprint() -> str:
    digest = hashlib.sha256()
    for path in sorted(TREE.rglob("*")):
        if path.is_file() and path.suffix != ".pyc" and path.name != "RECORD":
            digest.update(f"{path.relative_to(TREE)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "root", "root"
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def main() -> None:
    for tool in ("micromamba", "readelf"):
        if not shutil.which(tool):
            sys.exit(f"hack/bundle.py: {tool} is not on the PATH. Install it; readelf comes with binutils.")
    shutil.rmtree(WORK, ignore_errors=True)
    (TREE / "bin").mkdir(parents=True)
    add_python(TREE / "python")
    version = add_wheels(TREE / "python")
    (TREE / "bin/gpupart").write_text(LAUNCHER)
    (TREE / "bin/gpupart").chmod(0o755)
    shutil.copy(REPO / "LICENSE", TREE)
    manifest = {
        "release": f"{version}-{fingerprint()}",
        "python": PYTHON,
        "architecture": platform.machine(),
        "glibc": oldest_glibc(),
    }
    (TREE / "bundle.json").write_text(json.dumps(manifest) + "\n")

    archive = REPO / f"dist/gpupart-{version}-linux-{platform.machine()}.tar.gz"
    archive.parent.mkdir(exist_ok=True)
    with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
        tar.add(TREE, TREE.name, filter=as_root)
    checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
    archive.with_name(f"{archive.name}.sha256").write_text(f"{checksum}  {archive.name}\n")
    print(f"{archive.relative_to(REPO)}: {archive.stat().st_size >> 20} MiB, for glibc {manifest['glibc']} or later")


if __name__ == "__main__":
    main()
