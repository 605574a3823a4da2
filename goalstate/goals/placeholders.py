"""`{{…}}` placeholders, found once and filled once.

Finding them splits each string into text and references. Filling joins those parts, and nothing
scans the outcome again, so a value that itself holds `{{…}}` stays text.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

from attrs import frozen
from pydantic_core import from_json, to_json

from goalstate.errors import DeclarationError
from goalstate.goals.problems import path_text

PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z_][\w.-]*)\s*\}\}")
STEPS = "steps."


@frozen
class Binding:
    """A string at `path`. Its `parts` alternate: text, reference, text, and so on."""

    path: tuple[str | int, ...]
    parts: tuple[str, ...]

    @property
    def references(self) -> tuple[str, ...]:
        return self.parts[1::2]

    def fill(self, value_of: Callable[[str], Any]) -> Any:
        """A placeholder that is the whole string keeps its value's type."""
        if self.parts[::2] == ("", ""):
            return value_of(self.parts[1])
        values = (value_of(part) if index % 2 else part for index, part in enumerate(self.parts))
        return "".join(value if type(value) is str else to_json(value).decode() for value in values)


def find_bindings(data: Any, path: tuple[str | int, ...] = ()) -> Iterator[Binding]:
    if isinstance(data, str):
        parts = PLACEHOLDER.split(data)
        if len(parts) > 1:
            yield Binding(path, tuple(parts))
    elif isinstance(data, list):
        for index, item in enumerate(data):
            yield from find_bindings(item, (*path, index))
    elif isinstance(data, dict):
        for key, item in data.items():
            if PLACEHOLDER.search(key):
                raise DeclarationError(f"{path_text((*path, key))}: a key cannot be a placeholder")
            yield from find_bindings(item, (*path, key))


def steps_used(binding: Binding, fixed_fields: Collection[str]) -> list[str]:
    """The names of the goals whose results a declared goal's binding uses."""
    where = path_text(binding.path)
    for reference in binding.references:
        if not reference.startswith(STEPS):
            raise DeclarationError(
                f"{where}: the placeholder {{{{{reference}}}}} was never filled; "
                "launch the goal from a template"
            )
    if any(step in fixed_fields for step in binding.path):
        raise DeclarationError(f"{where} cannot come from an earlier goal's result")
    return [reference.split(".")[1] for reference in binding.references]


def resolve(spec: bytes, bindings: Collection[Binding], results: Mapping[str, bytes]) -> bytes:
    """The spec, with earlier results filled in."""
    data = from_json(spec)
    for binding in bindings:
        holder = data
        for step in binding.path[:-1]:
            holder = holder[step]
        holder[binding.path[-1]] = binding.fill(partial(_earlier_result, results))
    return to_json(data)


def _earlier_result(results: Mapping[str, bytes], reference: str) -> Any:
    _, name, *route = reference.split(".")
    value = from_json(results[name])
    try:
        for step in route:
            value = value[int(step) if isinstance(value, list) else step]
    except (LookupError, TypeError, ValueError):
        raise DeclarationError(f"the result of {name!r} has no {'.'.join(route)}") from None
    return value
