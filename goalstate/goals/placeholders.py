"""`{{…}}` placeholders, found once and filled once.

Finding them splits each string into text and references. Filling joins those parts, and nothing
scans the outcome again, so a value that itself holds `{{…}}` stays text.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

from attrs import frozen
from pydantic import BaseModel
from pydantic_core import from_json, to_json

from goalstate.errors import DeclarationError
from goalstate.goals.base import load_result
from goalstate.goals.problems import Problem, Route, path_text

# Whatever follows `steps.` is a reference, as are `data set` and `id | trim`, so that a
# placeholder that is miswritten is refused and not kept as text.
PLACEHOLDER = re.compile(r"\{\{\s*(steps\.[^{}]{0,500}?|[^\W\d][\w.-]*(?:[ |]+[\w.-]+)*)\s*\}\}")
STEPS = "steps."


@frozen
class Binding:
    """A string at `path`. Its `parts` alternate: text, reference, text, and so on."""

    path: Route
    parts: tuple[str, ...]

    @property
    def references(self) -> tuple[str, ...]:
        return self.parts[1::2]

    @property
    def is_whole(self) -> bool:
        return self.parts[::2] == ("", "")

    def fill(self, value_of: Callable[[str], Any]) -> Any:
        """A placeholder that is the whole string keeps its value's type."""
        if self.is_whole:
            return value_of(self.parts[1])
        values = (value_of(part) if index % 2 else part for index, part in enumerate(self.parts))
        return "".join(map(_text, values))


def find_bindings(data: Any, path: Route = ()) -> Iterator[Binding]:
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


def fill_variables(
    data: Any, bindings: Collection[Binding], value_of: Callable[[str], Any]
) -> tuple[Any, tuple[Binding, ...]]:
    """A copy with its variables filled in, and the bindings that still wait for earlier goals."""
    data, waiting = deepcopy(data), []
    for binding in bindings:
        if binding.is_whole and not binding.parts[1].startswith(STEPS):
            _put(data, binding.path, value_of(binding.parts[1]))
            continue
        parts = [binding.parts[0]]
        for reference, text in zip(binding.references, binding.parts[2::2], strict=True):
            if reference.startswith(STEPS):
                parts += [reference, text]
            else:
                value = value_of(reference)
                parts[-1] += ("" if value is None else _text(value)) + text
        shown = (f"{{{{{part}}}}}" if index % 2 else part for index, part in enumerate(parts))
        _put(data, binding.path, "".join(shown))
        if len(parts) > 1:
            waiting.append(Binding(binding.path, tuple(parts)))
    return data, tuple(waiting)


def is_certain(problem: Problem, unfilled: Iterable[Binding]) -> bool:
    """Whether a problem stays, whatever the placeholders come to hold."""
    within = (f"{problem.path}.", f"{problem.path}[")
    places = (f"{path_text(binding.path)}." for binding in unfilled)
    return problem.code == "unknown_key" or not any(
        not problem.path or place.startswith(within) or problem.path.startswith(place)
        for place in places
    )


def is_property(result_type: type, name: str) -> bool:
    """Such as a triage's `applied_labels`, which is worked out and not recorded."""
    return isinstance(getattr(result_type, name, None), property) and not hasattr(BaseModel, name)


def steps_used(binding: Binding, fixed_fields: Collection[str]) -> list[str]:
    """The names of the goals whose results a declared goal's binding uses."""
    where = path_text(binding.path)
    for reference in binding.references:
        if not reference.startswith(STEPS):
            raise DeclarationError(
                f"{where}: the placeholder {{{{{reference}}}}} was never filled; "
                "launch the goal from a template"
            )
    # Further in, `name` is not the goal's: it may be a passenger's.
    top, *within = binding.path
    if top in fixed_fields or any(step in fixed_fields and step != "name" for step in within):
        raise DeclarationError(f"{where} cannot come from an earlier goal's result")
    return [reference.split(".")[1] for reference in binding.references]


def resolve(
    spec: bytes,
    bindings: Collection[Binding],
    results: Mapping[str, bytes],
    goal_types: Mapping[str, str],
) -> bytes:
    """The spec, with earlier results filled in. Both mappings go by the goal's name."""
    data = from_json(spec)
    for binding in bindings:
        _put(data, binding.path, binding.fill(partial(_earlier_result, results, goal_types)))
    return to_json(data)


def _put(data: Any, path: Route, value: object) -> None:
    for step in path[:-1]:
        data = data[step]
    data[path[-1]] = value


def _text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def _earlier_result(
    results: Mapping[str, bytes], goal_types: Mapping[str, str], reference: str
) -> Any:
    _, name, *route = reference.split(".")
    with suppress(LookupError, TypeError, ValueError):
        return _within(from_json(results[name]), route)
    # The record lacks defaults that were left out, and properties; the typed result has them.
    if typed := load_result(goal_types.get(name, ""), results[name]):
        whole = typed.model_dump(by_alias=True)
        if is_property(type(typed), route[0]):
            whole[route[0]] = getattr(typed, route[0])
        with suppress(LookupError, TypeError, ValueError):
            return _within(from_json(to_json(whole, by_alias=True)), route)
    raise DeclarationError(f"the result of {name!r} has no {'.'.join(route)}")


def _within(value: Any, route: list[str]) -> Any:
    for step in route:
        value = value[int(step) if isinstance(value, list) else step]
    return value
