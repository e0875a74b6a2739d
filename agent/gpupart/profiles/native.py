"""gpupart's own profile format."""

import json
from collections.abc import Iterator

from gpupart.model.errors import BadInput
from gpupart.model.wording import quote, ranges
from gpupart.profiles.instances import InstanceName, Mig, MigList, parse_mig
from gpupart.profiles.nodes import Node
from gpupart.profiles.rules import AmdModes, Profile, Rule, parse_compute, parse_memory
from gpupart.profiles.selectors import in_order, parse_gpus, parse_model

_RULE_KEYS = ("gpus", "except", "model", "mig", "compute", "memory")


def read_native(document: Node) -> Iterator[tuple[str, Profile | BadInput]]:
    """Each profile by name. One that is invalid comes as its error, so that its neighbours stay usable."""
    top = document.mapping("a profile file", ("version", "profiles"))
    if "version" not in top:
        raise document.error("a profile file needs the line `version: 1`.")
    if (version := top["version"].text("version").strip()) != "1":
        raise top["version"].error(f"this gpupart reads `version: 1`, not {quote(version)}.")
    if "profiles" not in top:
        raise document.error("a profile file needs `profiles:`, with a list of rules under each name.")
    for name, body in top["profiles"].mapping("profiles").items():
        try:
            yield name, _profile(name, body)
        except BadInput as error:
            yield name, error


def _profile(name: str, body: Node) -> Profile:
    if not name or not name.isprintable():
        raise body.error(f"{quote(name)} cannot be a profile's name. Use printable characters.")
    if body.is_empty or not body.items():
        raise body.error(f"profile {quote(name)} has no rules. Add one, such as `- mig: all-1g`.")
    return Profile(name, tuple(_rule(item) for item in body.items()), body.where)


def _rule(node: Node) -> Rule:
    keys = node.mapping("a rule", _RULE_KEYS)
    wants: Mig | AmdModes
    if "mig" in keys and keys.keys() & {"compute", "memory"}:
        raise node.error("`mig` is for NVIDIA GPUs, `compute` and `memory` for AMD's. Write two rules.")
    if "mig" in keys:
        wants = _mig(keys["mig"])
    elif "compute" in keys:
        memory = keys["memory"].parse("memory", parse_memory) if "memory" in keys else None
        wants = AmdModes(keys["compute"].parse("compute", parse_compute), memory)
    else:
        raise node.error("a rule needs `mig` (NVIDIA) or `compute` (AMD).")
    for key in ("gpus", "model"):
        if key in keys and not keys[key].items():
            raise keys[key].error(f"`{key}` is empty, so the rule matches no GPU. Fill it, or remove it.")

    def listed(key: str) -> list[Node]:
        return keys[key].items() if key in keys else []

    everything = [item.text("gpus").strip().lower() for item in listed("gpus")] == ["all"]
    return Rule(
        wants,
        () if everything else _gpus("gpus", listed("gpus")),
        _gpus("except", listed("except")),
        in_order(item.parse("model", parse_model) for item in listed("model")),
    )


def _mig(node: Node) -> Mig:
    if node.is_list:
        names = tuple(item.parse("an instance", InstanceName.parse) for item in node.items())
        with node.blamed():
            return MigList(names)
    if node.is_mapping:
        raise node.error("`mig` takes a list such as [3g, 2g, 1g, 1g], a name such as all-1g, or off.")
    return node.parse("mig", parse_mig)


def _gpus(what: str, items: list[Node]) -> tuple[str, ...]:
    return in_order(key for item in items for key in item.parse(what, parse_gpus))


def write_native(profile: Profile) -> str:
    lines = ["version: 1", "profiles:", f"  {json.dumps(profile.name, ensure_ascii=False)}:"]
    for rule in profile.rules:
        for position, (key, value) in enumerate(rule.to_json().items()):
            lines.append(f"    {' ' if position else '-'} {key}: {_value(key, value)}")
    return "\n".join(lines) + "\n"


def _value(key: str, value: str | list[str]) -> str:
    if isinstance(value, str):
        return '"off"' if value == "off" else value  # bare, other YAML tools would rewrite it as false
    if key == "mig":
        return f"[{', '.join(value)}]"
    if key != "model" and all(item.isdigit() for item in value):
        return json.dumps(ranges(map(int, value)))
    return json.dumps(value)
