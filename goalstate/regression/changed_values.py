"""Where two results differ. `check` reports the first place, and `diff` sorts them all by kind."""

from collections.abc import Iterator
from typing import Any

from goalstate.goals.problems import Route


def changed_values(a: Any, b: Any, path: Route = ()) -> Iterator[tuple[Route, Any, Any]]:
    if type(a) is type(b) is dict:
        for key in a | b:  # a field left out is null: strict tool modes send one for the other
            yield from changed_values(a.get(key), b.get(key), (*path, key))
    elif type(a) is type(b) is list and len(a) == len(b):
        for index, (old, new) in enumerate(zip(a, b, strict=True)):
            yield from changed_values(old, new, (*path, index))
    elif a != b or isinstance(a, bool) != isinstance(b, bool):
        yield path, a, b
