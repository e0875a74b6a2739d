"""YAML read as nodes, which keeps what `safe_load` loses: line numbers, duplicate keys, and the text of a
value such as the PCI address 0000:10:00.0, which YAML takes for a number."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, TypeVar

import yaml

from gpupart.model.errors import BadInput
from gpupart.model.wording import quote, suggest

T = TypeVar("T")

MAX_BYTES = 1 << 20
#: Counted with aliases expanded.
MAX_VALUES = 200_000


@dataclass(frozen=True)
class Node:
    file: str
    raw: yaml.Node

    @property
    def where(self) -> str:
        return f"{self.file}:{self.raw.start_mark.line + 1}"

    @property
    def is_list(self) -> bool:
        return isinstance(self.raw, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.raw, yaml.MappingNode)

    @property
    def is_empty(self) -> bool:
        return self.raw.tag == "tag:yaml.org,2002:null"

    def error(self, message: str) -> BadInput:
        return BadInput(f"{self.where}: {message}")

    def text(self, what: str) -> str:
        if self.is_empty:
            raise self.error(f"{what} has no value. Give it one, or remove it.")
        if not isinstance(self.raw, yaml.ScalarNode):
            raise self.error(f"{what} must be a single value, not a list or a mapping.")
        return str(self.raw.value)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives an error that is raised inside this node's file and line."""
        try:
            yield
        except BadInput as error:
            raise self.error(str(error)) from None

    def parse(self, what: str, parser: Callable[[str], T]) -> T:
        text = self.text(what)
        with self.blamed():
            return parser(text)

    def items(self) -> list["Node"]:
        """A list's items. Anything else stands for a list of one."""
        return [Node(self.file, item) for item in self.raw.value] if self.is_list else [self]

    def mapping(self, what: str, keys: Collection[str] | None = None) -> dict[str, "Node"]:
        """If `keys` are given, any other is an error."""
        if not self.is_mapping:
            raise self.error(f"{what} must be a mapping of `key: value` lines.")
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for raw_key, raw_value in self.raw.value:
            key, value = Node(self.file, raw_key), Node(self.file, raw_value)
            if raw_key.tag == "tag:yaml.org,2002:merge":
                for source in value.items():
                    merged = source.mapping(what, keys) | merged
                continue
            name = key.text("a key").strip()
            if name in own:
                raise key.error(f"{quote(name)} appears twice in {what}. Remove or rename one.")
            if keys is not None and name not in keys:
                hint = suggest(name, keys) or f" Its keys are {', '.join(keys)}."
                raise key.error(f"{what} has no key {quote(name)}.{hint}")
            own[name] = value
        return merged | own


def read_documents(stream: BinaryIO, file: str) -> list[Node]:
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise BadInput(f"{file} is larger than 1 MiB. Check that it is the right file, or split it.")
    try:
        roots = list(yaml.compose_all(_without_json_tabs(data), yaml.SafeLoader))
        _count_values(roots, MAX_VALUES)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadInput(
            f"{file}{line}: not valid YAML: {error.problem}. Check the indentation, quotes and brackets."
        ) from None
    except (yaml.YAMLError, ValueError):
        raise BadInput(f"{file} is not text that YAML can hold. Save it as UTF-8.") from None
    except (RecursionError, OverflowError):
        raise BadInput(f"{file} nests too deeply, or its aliases expand too far. Simplify it.") from None
    return [node for root in roots if not (node := Node(file, root)).is_empty]


def _without_json_tabs(data: bytes) -> bytes | str:
    """JSON is YAML, except that it may be indented with tabs. It cannot hold a bare tab anywhere else."""
    try:
        json.loads(data)
    except ValueError:
        return data
    return data.decode(json.detect_encoding(data)).replace("\t", " ")


def _count_values(nodes: list[yaml.Node], budget: int) -> int:
    for node in nodes:
        budget -= 1
        if budget < 0:
            raise OverflowError
        if isinstance(node, yaml.SequenceNode):
            budget = _count_values(node.value, budget)
        elif isinstance(node, yaml.MappingNode):
            budget = _count_values([part for pair in node.value for part in pair], budget)
    return budget
