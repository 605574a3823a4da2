"""What an agent is told about its turn."""

from goalstate.core.actions import GIVE_UP_TOOL
from goalstate.core.state import GoalState, TurnState

_PREAMBLE = (
    "This turn is finished only when every goal below is achieved. To achieve a goal, do the "
    "work, then call its tool with the whole answer. Saying that it is done achieves nothing. "
    "If an answer is rejected, mend every problem listed and call the tool again; retries are "
    f"limited. If a goal cannot be achieved, call {GIVE_UP_TOOL} with the reason."
)


def instructions_of(turn: TurnState) -> str:
    if not turn.goals:
        return "Reply to the message."
    return "\n\n".join([_PREAMBLE, *(_goal_section(turn, goal) for goal in turn.goals)])


def _goal_section(turn: TurnState, goal: GoalState) -> str:
    heading = f"Goal {goal.declared.goal + 1} (tool: {goal.declared.tool})"
    if earlier := [turn.goals[index].declared.tool for index in goal.declared.after]:
        heading += f", only after {', '.join(earlier)}"
    return f"{heading}\n{goal.rules().instructions()}"
