"""Turn the goals that a caller declares into the events that record them."""

import re
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from msgspec import Raw
from msgspec.structs import replace
from pydantic_core import from_json

from goalstate.core.events import GoalDeclared
from goalstate.errors import DeclarationError
from goalstate.goals.base import spec_of
from goalstate.goals.composition import Declarable, Filled, leaves_of
from goalstate.goals.placeholders import find_bindings, steps_used
from goalstate.goals.problems import choices
from goalstate.limits import MAX_BYTES, MAX_DEPTH
from goalstate.values import too_deep, too_large


def declare(goals: Declarable | Iterable[Declarable]) -> tuple[GoalDeclared, ...]:
    declared: list[GoalDeclared] = []
    uses: dict[int, list[str]] = {}
    for index, (leaf, after) in enumerate(leaves_of(goals)):
        goal = leaf.goal if isinstance(leaf, Filled) else leaf
        spec = spec_of(goal)
        _check_limits(index, spec.decode())
        if isinstance(leaf, Filled):
            bindings = leaf.bindings
        else:
            bindings = tuple(find_bindings(from_json(spec))) if b"{{" in spec else ()
        if bindings:
            uses[index] = [
                name for each in bindings for name in steps_used(each, goal.fixed_fields)
            ]
        goal_type, name = str(goal.goal_type), goal.name
        tool = _tool_name(name, goal_type, declared)
        dataset = goal.target()[0]
        declared.append(
            GoalDeclared(index, goal_type, dataset, False, tool, Raw(spec), name, after, bindings)
        )
    return _linked(declared, uses) if uses else tuple(declared)


def _check_limits(index: int, spec: str) -> None:
    if too_large(spec) or too_deep(spec):
        limits = f"{MAX_BYTES >> 20} MiB or {MAX_DEPTH} levels of nesting"
        raise DeclarationError(f"goals[{index}] is past the limit of {limits}")


def _tool_name(name: str | None, goal_type: str, earlier: list[GoalDeclared]) -> str:
    """A name that every provider accepts, and that no earlier goal of the turn has."""
    if name and any(goal.name == name for goal in earlier):
        raise DeclarationError(f"name: two goals are called {name!r}")
    stem = "submit_" + (re.sub("[^a-z0-9]+", "_", name.lower())[:48] if name else goal_type)
    tool, number = stem, 1
    while earlier and any(goal.tool == tool for goal in earlier):
        number += 1
        tool = f"{stem}_{number}"
    return tool


def _linked(declared: list[GoalDeclared], uses: dict[int, list[str]]) -> tuple[GoalDeclared, ...]:
    """Make each goal wait for the goals whose results it uses."""
    index_of = {goal.name: goal.goal for goal in declared if goal.name}
    for index, names in uses.items():
        for name in names:
            if name not in index_of:
                raise DeclarationError(
                    f"goals[{index}] uses the result of {name!r}, and no goal has that name. "
                    + choices(name, index_of)
                )
        after = {*declared[index].after, *(index_of[name] for name in names)}
        declared[index] = replace(declared[index], after=tuple(sorted(after)))
    try:
        TopologicalSorter({goal.goal: goal.after for goal in declared}).prepare()
    except CycleError as error:
        cycle = " → ".join(declared[index].name or f"goals[{index}]" for index in error.args[1])
        raise DeclarationError(f"goals wait for each other in a cycle: {cycle}") from None
    return tuple(declared)
