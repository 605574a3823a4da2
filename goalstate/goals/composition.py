"""Combine and sequence goals."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from attrs import frozen

from goalstate.errors import DeclarationError
from goalstate.goals.base import Goal
from goalstate.goals.placeholders import Binding
from goalstate.limits import MAX_GOALS


@frozen
class Filled:
    """A goal made by a template. Only `bindings` remain to fill; any other `{{…}}` is text."""

    goal: Goal[Any]
    bindings: tuple[Binding, ...] = ()


@frozen
class Group:
    members: tuple["Declarable", ...]
    ordered: bool


Declarable: TypeAlias = Goal[Any] | Filled | Group
Leaf: TypeAlias = tuple[Goal[Any] | Filled, tuple[int, ...]]


def all_of(*goals: Declarable) -> Group:
    """Every one of these goals, in any order."""
    return Group(goals, ordered=False)


def in_order(*goals: Declarable) -> Group:
    """Every one of these goals, each after the one before it."""
    return Group(goals, ordered=True)


def leaves_of(goals: Declarable | Iterable[Declarable]) -> list[Leaf]:
    """The single goals in order, each with the indexes of those that it directly waits for."""
    leaves: list[Leaf] = []
    if isinstance(goals, Goal | Filled | Group | str | dict) or not isinstance(goals, Iterable):
        _collect(goals, (), leaves)
    else:
        for goal in goals:
            _collect(goal, (), leaves)
    return leaves


def _collect(item: object, after: tuple[int, ...], leaves: list[Leaf]) -> tuple[int, ...]:
    """Add an item's leaves, and return those that end it."""
    if isinstance(item, Group):
        if not item.members:
            raise DeclarationError("goals: all_of() and in_order() need at least one goal")
        if not item.ordered:
            return tuple(last for each in item.members for last in _collect(each, after, leaves))
        for member in item.members:
            after = _collect(member, after, leaves)
        return after
    if not isinstance(item, Goal | Filled):
        raise DeclarationError(f"goals[{len(leaves)}] must be a goal, not {type(item).__name__}")
    if len(leaves) == MAX_GOALS:
        raise DeclarationError(f"goals: a turn takes at most {MAX_GOALS}")
    leaves.append((item, after))
    return (len(leaves) - 1,)
