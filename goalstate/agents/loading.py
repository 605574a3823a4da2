"""Find the agent that a caller means."""

import os
from pkgutil import resolve_name

from goalstate.agents.turn import Agent
from goalstate.errors import InputError


def resolve_agent(agent: object) -> Agent:
    """A callable as it is, `module:attribute`, or with None, what `$GOALSTATE_AGENT` names."""
    if agent is None:
        agent = os.environ.get("GOALSTATE_AGENT")
        if not agent:
            raise InputError("no agent: pass one, or set GOALSTATE_AGENT")
    if isinstance(agent, str):
        try:
            agent = resolve_name(agent)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot load the agent {agent!r}: {error}") from error
    if not callable(agent):
        raise InputError(f"an agent is a callable that takes the turn, not {type(agent).__name__}")
    return agent
