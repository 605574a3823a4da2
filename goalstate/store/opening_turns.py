"""Check the arguments that open a turn, and make the action of them."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TypeAlias

from goalstate.core.actions import OpenTurn
from goalstate.core.declaring import declare
from goalstate.core.events import Origin, ThreadStarted
from goalstate.errors import DeclarationError, InputError
from goalstate.goals.composition import Declarable
from goalstate.limits import MAX_RETRY_BUDGET
from goalstate.times import span_nanoseconds, to_nanoseconds
from goalstate.values import check_text

Goals: TypeAlias = Declarable | Iterable[Declarable] | None
Deadline: TypeAlias = datetime | timedelta | int | str | None


def open_turn(
    message: str | None,
    goals: Goals,
    retry_budget: int,
    deadline: Deadline,
    effects: frozenset[str],
    start: ThreadStarted | None = None,
    origin: Origin = Origin.LIVE,
) -> OpenTurn:
    if type(retry_budget) is not int or not 0 <= retry_budget <= MAX_RETRY_BUDGET:
        raise DeclarationError(f"retry_budget must be a whole number from 0 to {MAX_RETRY_BUDGET}")
    if message is not None:
        message = check_text("message", message)
    moment = timeout = None
    if isinstance(deadline, timedelta):
        timeout = span_nanoseconds(deadline)
    elif deadline is not None:
        try:
            moment = to_nanoseconds(deadline)
        except InputError as error:
            raise DeclarationError(f"deadline: {error}") from None
    declared = () if goals is None else declare(goals)
    return OpenTurn(message, declared, retry_budget, moment, timeout, start, origin, effects)
