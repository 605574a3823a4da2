"""YAML, read as the JSON that its writer meant.

PyYAML parses; its own values are not used, since it follows YAML 1.1, where `no` is false, `007`
is 7, `12:30` is 750 and a repeated key wins in silence. Here a key is always text, and a bare
value is text unless it is a number as JSON spells it, true, false or null.
"""

import json
import re
from typing import Any

import yaml

from goalstate.errors import DeclarationError

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_BARE = "?"
_TAGS = {("!!", kind) for kind in ("str", "seq", "map")}


class _Loader(yaml.BaseLoader):
    def scan_tag(self) -> Any:
        # A lone `!` is a tag that YAML drops, which would turn `! (a > b)` into its opposite.
        token = super().scan_tag()
        if token.value not in _TAGS:
            raise _fault(token.start_mark, "tags are not supported; quote text that starts with !")
        return token

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        bare = kind is yaml.ScalarNode and implicit[0]
        return _BARE if bare else super().resolve(kind, value, implicit)


def parse_yaml(text: str, limit: int) -> Any:
    """`limit` bounds the size with every alias written out."""
    try:
        root = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise _fault(error.problem_mark, f"not valid YAML: {cause}") from None
    except yaml.YAMLError as error:
        raise DeclarationError(f"not valid YAML: {' '.join(str(error).split())}") from None
    return root and _Builder(limit).build(root)


class _Builder:
    def __init__(self, room: int) -> None:
        self.room = room

    def build(self, node: yaml.Node) -> Any:
        self._count(node)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item) for item in node.value]
        if node.tag != _BARE:
            return node.value
        if _NUMBER.fullmatch(node.value):
            return json.loads(node.value)
        return _WORDS.get(node.value.lower(), node.value)

    def _mapping(self, node: yaml.MappingNode) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                advice = 'a key must be text. A placeholder needs quotes: "{{name}}"'
                raise _fault(key.start_mark, advice)
            if key.value in own:
                raise _fault(key.start_mark, f"the key {key.value!r} is there twice")
            self._count(key)
            own[key.value] = self.build(value)
        merged: dict[str, Any] = {}
        sources = own.pop("<<", [])
        for source in reversed(sources) if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise _fault(node.start_mark, "<< merges only mappings")
            merged |= source
        return merged | own

    def _count(self, node: yaml.Node) -> None:
        self.room -= 1 + len(node.value)
        if self.room < 0:
            raise _fault(node.start_mark, "its aliases make the file larger than the limit")


def _fault(mark: Any, message: str) -> DeclarationError:
    return DeclarationError(f"line {mark.line + 1}, column {mark.column + 1}: {message}")
