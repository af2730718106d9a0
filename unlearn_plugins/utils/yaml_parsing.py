"""Parses the YAML that users write, within limits on size, depth and alias expansion."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.text_files import read_text

MAX_DEPTH = 32
_MAX_BYTES = 5_000_000
_MAX_NODES = 100_000
_SYNTAX_HINTS = {r"^ *\t": "Indent with spaces, not tabs.", r"^```": "Remove the Markdown code fence (```)."}


@dataclass(slots=True)
class _Subtree:
    """The size of a node with its aliases expanded."""

    anchor: str | None = None
    node_count: int = 1
    character_count: int = 0
    height: int = 0


def read_yaml_text(path: Path) -> str:
    return read_text(path, _MAX_BYTES)


def parse_yaml(text: str, source: Path | str, loader: type[yaml.CBaseLoader | yaml.CSafeLoader]) -> Any:
    """`source` names the file or argument in error messages."""
    try:
        _validate_limits(text, source)
        return yaml.load(text, loader)
    except (yaml.YAMLError, ValueError, LookupError) as error:  # The last two are from scalars such as `!!bool x`.
        detail = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        if "exceeded maximum nesting depth" in detail:  # libyaml's lookahead can reach its own limit first.
            raise make_depth_error(source) from error
        hint = "".join(f" {hint}" for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, text, re.MULTILINE))
        raise UnlearnError(f"{source} is not valid YAML: {detail.rstrip('.')}.{hint}") from error


def make_depth_error(source: Path | str) -> UnlearnError:
    return UnlearnError(f"{source} is nested deeper than the limit of {MAX_DEPTH} levels.")


def _validate_limits(text: str, source: Path | str) -> None:
    """Uses parser events, since composing nodes recurses and constructing them can expand aliases."""
    anchors: dict[str, _Subtree] = {}
    stack = [_Subtree()]
    node_count = character_count = 0
    for event in yaml.parse(text, yaml.CBaseLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            subtree = stack.pop()
        elif isinstance(event, yaml.NodeEvent):
            if not isinstance(event, yaml.AliasEvent):
                subtree = _Subtree(event.anchor, character_count=len(getattr(event, "value", "")))
            elif event.anchor in anchors:
                subtree = anchors[event.anchor]
            else:
                raise yaml.YAMLError(f"the alias *{event.anchor} is undefined or refers to a node that contains it")
            node_count += subtree.node_count
            character_count += subtree.character_count
            if len(stack) + subtree.height > MAX_DEPTH:
                raise make_depth_error(source)
            if node_count > _MAX_NODES or character_count > _MAX_BYTES:
                raise UnlearnError(
                    f"{source} exceeds the limit of {_MAX_NODES:,} nodes or {_MAX_BYTES:,} characters, "
                    "with any aliases expanded."
                )
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(subtree)
                continue
        else:
            continue
        if subtree.anchor:
            anchors[subtree.anchor] = subtree
        parent = stack[-1]
        parent.node_count += subtree.node_count
        parent.character_count += subtree.character_count
        parent.height = max(parent.height, subtree.height + 1)
