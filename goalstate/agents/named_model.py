"""The agent that a model's name stands for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.exceptions import AgentRunError, UserError
from pydantic_ai.models import infer_model

from goalstate.agents.data_folder import DataFolder
from goalstate.agents.pydantic_ai import PydanticAgent
from goalstate.agents.pydantic_ai_hooks import Caller
from goalstate.agents.turn import Turn
from goalstate.errors import InputError, MissingCodeError, ProviderError


class NamedModel(PydanticAgent):
    """The caller wrote no Pydantic AI code, so its errors become ours."""

    def __init__(self, name: str, data: str | os.PathLike[str] | None, *, batch: bool) -> None:
        self._data = None if data is None else DataFolder(data, batch=batch)
        try:
            model = infer_model(name)
        except ImportError as error:
            raise MissingCodeError(f"cannot use the model {name!r}: {error}") from error
        except Exception as error:  # each provider's client has its own error for a missing key
            raise InputError(f"cannot use the model {name!r}: {error}") from error
        super().__init__(Agent(model), actor=name)

    def __call__(self, turn: Turn) -> None:
        with self._outages(turn.thread_id):
            super().__call__(turn)

    async def run_async(self, turn: Any) -> None:
        with self._outages(turn.thread_id):
            await super().run_async(turn)

    def arguments(self, turn: Turn, call: Caller) -> dict[str, Any]:
        arguments = super().arguments(turn, call)
        if self._data:
            from goalstate.agents.data_tools import data_toolset

            datasets = [goal.declared.dataset for goal in turn.state.goals]
            arguments["toolsets"] = [data_toolset(self._data.files_of(filter(None, datasets)))]
        return arguments

    @contextmanager
    def _outages(self, thread_id: str) -> Iterator[None]:
        try:
            yield
        except (AgentRunError, UserError) as error:
            raise ProviderError(
                f"{self.actor} gave no answer: {str(error).rstrip('.')}. Thread {thread_id} is "
                "still open, and this spent no retry; run it again"
            ) from error
