"""The settings in config.yaml."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, get_args

from gpupart.hardware.amd.backend import Interface
from gpupart.model.errors import BadInput
from gpupart.model.wording import quote

if TYPE_CHECKING:
    from gpupart.profiles.nodes import Node

RebootPolicy = Literal["never", "once", "sentinel"]
DriverOrigin = Literal["auto", "host", "pod"]

#: The units that run a kubelet: kubeadm and most clouds, k3s, RKE2, MicroK8s and k0s.
KUBELET_UNITS = (
    "kubelet.service",
    "k3s.service",
    "k3s-agent.service",
    "rke2-server.service",
    "rke2-agent.service",
    "snap.microk8s.daemon-kubelite.service",
    "k0sworker.service",
    "k0scontroller.service",
)
PERSISTENCE_UNIT = "nvidia-persistenced.service"


@dataclass(frozen=True)
class Hook:
    command: tuple[str, ...]
    timeout: float = 60.0


@dataclass(frozen=True)
class Hooks:
    before: tuple[Hook, ...] = ()
    after: tuple[Hook, ...] = ()


@dataclass(frozen=True)
class NvidiaSettings:
    services: tuple[str, ...] = (
        "dcgm-exporter.service",
        "nvidia-dcgm-exporter.service",
        "nvidia-dcgm.service",
        "dcgm.service",
        "nvsm.service",
        "nvsm-api-gateway.service",
        "nvsm-core.service",
        "nvsm-mqtt.service",
        "nvsm-notifier.service",
        "nvidia-device-plugin.service",
        PERSISTENCE_UNIT,
    )
    cdi: bool = True


@dataclass(frozen=True)
class AmdSettings:
    services: tuple[str, ...] = ("amd-metrics-exporter.service", "gpuagent.service")
    interface: Interface = "sysfs"


@dataclass(frozen=True)
class Settings:
    profile: str | None = None
    #: For any one step. AMD's own tools allow 140 s for a reload.
    timeout: float = 300.0
    driver: DriverOrigin = "auto"
    driver_wait: float = 120.0
    reboot: RebootPolicy = "never"
    reboot_sentinel: str = "/var/run/reboot-required"
    #: For `sync`, where it cannot find them out.
    kubeconfig: str | None = None
    node_name: str | None = None
    hooks: Hooks = field(default_factory=Hooks)
    nvidia: NvidiaSettings = field(default_factory=NvidiaSettings)
    amd: AmdSettings = field(default_factory=AmdSettings)


def parse_duration(text: str) -> float:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d{1,6})?)\s*(ms|s|m|h)?", text.strip().lower(), re.ASCII)
    seconds = float(found[1]) * {"ms": 0.001, "m": 60, "h": 3600}.get(found[2], 1) if found else 0
    if not 0 < seconds <= 86400:
        raise BadInput(f"{quote(text)} is not a time above zero and up to 24h. Write it like 90s or 5m.")
    return seconds


def load_settings(path: Path) -> Settings:
    try:
        with path.open("rb") as stream:
            return parse_settings(stream, str(path))
    except FileNotFoundError:
        return Settings()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}. Check its permissions.") from None


def parse_settings(stream: BinaryIO, file: str) -> Settings:
    from gpupart.profiles.nodes import read_documents  # a host without settings need not load YAML

    documents = read_documents(stream, file)
    if len(documents) > 1:
        raise documents[1].error("the settings are one document. Remove the `---` above this line.")
    settings: Settings = _SETTINGS(documents[0], "the settings file") if documents else Settings()
    return settings


_Reader = Callable[["Node", str], Any]


def _section(shape: Callable[..., Any], readers: Mapping[str, _Reader]) -> _Reader:
    """Keys are in camelCase, and one left empty keeps its default."""

    def read(node: "Node", what: str) -> Any:
        given = {key: value for key, value in node.mapping(what, readers).items() if not value.is_empty}
        return shape(**{re.sub("([A-Z])", r"_\1", k).lower(): readers[k](v, f"`{k}`") for k, v in given.items()})

    return read


def _value(parser: Callable[[str], Any]) -> _Reader:
    return lambda node, what: node.parse(what, parser)


def _list(reader: _Reader) -> _Reader:
    return lambda node, what: tuple(reader(item, what) for item in node.items())


def _choice(options: Mapping[str, Any]) -> _Reader:
    def read(node: "Node", what: str) -> Any:
        text = node.text(what)
        if text.strip().lower() not in options:
            raise node.error(f"{what} cannot be {quote(text)}. Use one of {', '.join(options)}.")
        return options[text.strip().lower()]

    return read


def _word(literal: Any) -> _Reader:
    return _choice({word: word for word in get_args(literal)})


def _path(text: str) -> str:
    if not text.startswith("/") or "\0" in text:
        raise BadInput(f"{quote(text)} is not an absolute path. Begin it with /.")
    return text


def _service(text: str) -> str:
    name = text.strip().removesuffix(".service") + ".service"
    if not re.fullmatch(r"\w[\w:.@\\-]{0,240}\.service", name, re.ASCII):
        raise BadInput(f"{quote(text)} is not the name of a systemd service. Write it like nvidia-dcgm.service.")
    if name in KUBELET_UNITS:
        raise BadInput(f"{name} runs kubelet, which gpupart never stops. Take it off the list.")
    return name


def _hook(node: "Node", what: str) -> Hook:
    keys = node.mapping("a hook", ("command", "timeout"))
    if "command" not in keys or not keys["command"].is_list or not keys["command"].items():
        raise node.error("a hook needs `command: [/path/to/program, argument, ...]`. No shell reads it.")
    program, *arguments = keys["command"].items()
    command = (program.parse("the program", _path), *(each.text("an argument") for each in arguments))
    if any("\0" in word for word in command):
        raise node.error("an argument holds a NUL character. Remove it.")
    return Hook(command, keys["timeout"].parse("`timeout`", parse_duration)) if "timeout" in keys else Hook(command)


_SETTINGS = _section(
    Settings,
    {
        "profile": _value(lambda text: text.strip() or None),
        "timeout": _value(parse_duration),
        "driver": _word(DriverOrigin),
        "driverWait": _value(parse_duration),
        "reboot": _word(RebootPolicy),
        "rebootSentinel": _value(_path),
        "kubeconfig": _value(_path),
        "nodeName": _value(str.strip),
        "hooks": _section(Hooks, {"before": _list(_hook), "after": _list(_hook)}),
        "nvidia": _section(
            NvidiaSettings, {"services": _list(_value(_service)), "cdi": _choice({"true": True, "false": False})}
        ),
        "amd": _section(AmdSettings, {"services": _list(_value(_service)), "interface": _word(Interface)}),
    },
)
