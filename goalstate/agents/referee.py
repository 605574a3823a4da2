"""Hold a framework's run to its turn, when the framework calls the model and runs the tools."""

from collections.abc import Iterable
from typing import Self

from goalstate.agents.calls import Result, judge_calls, record_call, steps
from goalstate.agents.turn import Turn


class _TurnOverError(Exception):
    """Unwinds the framework's loop, since few have a way to be told to stop."""


class Referee:
    """Run the framework inside `with`, and call `step`, `judge` and `result` from its hooks."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self._steps = steps(turn)
        self._waiting: dict[str, list[tuple[str, object, Result | None]]] = {}  # ids can repeat
        self._told: dict[str, Result] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self._record_unanswered(f"no result: {error!r}" if error else "no result")
        return isinstance(error, _TurnOverError)

    def step(self) -> None:
        """Before each model request. Leaves the `with` block once the turn has ended."""
        self._record_unanswered("no result")
        if not next(self._steps, None):
            raise _TurnOverError

    def judge(self, calls: Iterable[tuple[str, str, object]], **note: object) -> None:
        """Take each `(id, name, arguments)` of one model reply, and note its model and usage."""
        calls = list(calls)
        self.turn.note("model", note)
        judged = judge_calls(self.turn, [(name, arguments) for _, name, arguments in calls])
        for index, (call_id, name, arguments) in enumerate(calls):
            self._waiting.setdefault(call_id, []).append((name, arguments, judged.get(index)))

    def result(self, call_id: str, output: object, *, failed: bool = False) -> Result:
        """What the model gets in place of `output`: a verdict, or the output with its ordinal."""
        if self._waiting.get(call_id):
            name, arguments, verdict = self._waiting[call_id].pop(0)
            told = verdict or record_call(self.turn, name, arguments, output, failed=failed)
            self._told[call_id] = told
            return told
        return self._told[call_id]

    def _record_unanswered(self, cause: str) -> None:
        """Calls that the framework could not parse, or whose tool raised."""
        waiting, self._waiting = self._waiting, {}
        for name, arguments, verdict in (call for calls in waiting.values() for call in calls):
            if not verdict:
                record_call(self.turn, name, arguments, cause, failed=True)
