"""A turn's message and goals as their author wrote them, to tell when a recording is stale."""

import json
from difflib import unified_diff
from typing import Any, Literal

from goalstate.core.actions import OpenTurn
from goalstate.core.events import GoalDeclared, plain
from goalstate.errors import GoalstateError
from goalstate.goals.base import load_goal


def declaration_of(opening: OpenTurn, mode: Literal["python", "json"] = "python") -> dict[str, Any]:
    return {"message": opening.message, "goals": [_written(goal, mode) for goal in opening.goals]}


def declaration_diff(recorded: OpenTurn, today: OpenTurn) -> list[str]:
    before, after = (
        json.dumps(declaration_of(each, "json"), indent=2, ensure_ascii=False).splitlines()
        for each in (recorded, today)
    )
    return [*unified_diff(before, after, "recorded", "today", lineterm="")]


def _written(goal: GoalDeclared, mode: Literal["python", "json"]) -> dict[str, Any]:
    # Defaults are left out, so that a field added to a goal's class makes nothing stale.
    try:
        rules = load_goal(goal.goal_type, bytes(goal.spec))
        fields = rules.model_dump(mode=mode, exclude_defaults=True)
    except GoalstateError:  # its class has changed or gone
        fields = plain(goal.spec)
    return {"goal_type": goal.goal_type, "goal": fields} | (
        {"after": [*goal.after]} if goal.after else {}
    )
