"""How a recording tells the agent's writes from the test's: a note ends each call of the agent."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from goalstate.core import events as e
from goalstate.projections.threads import Record
from goalstate.values import encodable

ROUND_NOTE = "agent_stopped"


class Round(Struct, omit_defaults=True):
    """One call of the agent."""

    after: int  # the thread's version when it was called
    returned: str | None = None
    raised: list[str] | None = None  # the exception's class, then its bases
    message: str = ""

    def exception(self) -> Exception:
        """Of the nearest class that is loaded. A recording never causes an import."""
        loaded = {_name(cls): cls for cls in _descendants(Exception)}
        base = next((loaded[name] for name in self.raised or () if name in loaded), Exception)
        # Its own constructor and text may need attributes that were not recorded.
        plain = {"__init__": Exception.__init__, "__str__": Exception.__str__}
        try:
            error: Exception = type(base.__name__, (base,), plain)(self.message)
        except TypeError:  # a class that only its library can make
            error = Exception(self.message)
        return error


def raising(after: int, error: Exception) -> Round:
    classes = [cls for cls in type(error).__mro__ if issubclass(cls, Exception)]
    return Round(after, raised=[*map(_name, classes)], message=encodable(str(error)))


def round_in(events: Sequence[e.Event]) -> Round | None:
    match events:
        case [*_, e.Noted(kind, data)] if kind == ROUND_NOTE:
            return msgspec.json.decode(data, type=Round)
    return None


def rounds_of(records: Sequence[Record]) -> Iterator[tuple[Round, Sequence[Record]]]:
    """Each with its commits, the closing note last."""
    for commit, events in records:
        if found := round_in(events):
            yield found, records[found.after : commit.version]


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _descendants(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = type.__subclasses__(cls)
    for each in subclasses:
        yield from _descendants(each)
