"""The tools of a turn: one for each goal, and one to give up."""

from typing import Any

from attrs import frozen

from goalstate.core.actions import GIVE_UP_TOOL
from goalstate.core.state import GoalState, TurnState
from goalstate.goals.base import load_goal


@frozen
class Tool:
    name: str
    description: str
    schema: dict[str, Any]


class Tools(list[Tool]):
    """The goals' tools in order, then `give_up`."""


def tools_of(turn: TurnState) -> Tools:
    tools = Tools(map(_goal_tool, turn.goals))
    if tools:
        tools.append(_give_up_tool([tool.name for tool in tools]))
    return tools


def _goal_tool(goal: GoalState) -> Tool:
    # From the goal as declared, not as later resolved: providers need a fixed list during a run.
    rules = load_goal(goal.declared.goal_type, bytes(goal.declared.spec))
    task = rules.instructions().partition("\n")[0]
    return Tool(goal.declared.tool, f"Submit the whole answer to: {task}", rules.answer_schema())


def _give_up_tool(goal_tools: list[str]) -> Tool:
    properties = {
        "goal": {"type": "string", "enum": goal_tools, "description": "The goal's tool."},
        "reason": {"type": "string", "description": "Why it cannot be achieved."},
    }
    schema = {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }
    description = "Give up a goal that cannot be achieved. This fails the whole turn."
    return Tool(GIVE_UP_TOOL, description, schema)
