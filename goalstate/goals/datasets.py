"""What the three built-in goals share: a dataset, vocabularies and evidence."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from goalstate.goals.base import AnswerT, Context, Goal
from goalstate.goals.problems import NOT_BLANK, Problem
from goalstate.limits import MAX_DESCRIPTION_LENGTH, MAX_LIST_LENGTH, MAX_PROMPT_LENGTH
from goalstate.values import check_id


class GoalType(StrEnum):
    DATASET_SUMMARY = "dataset_summary"
    DATASET_TRIAGE = "dataset_triage"
    CREATE_EVENTS = "create_events"


def _distinct_without_case(vocabulary: dict[str, str]) -> dict[str, str]:
    # Models change an enum value's capitals even in strict mode, so answers match without case.
    if len(set(map(str.casefold, vocabulary))) < len(vocabulary):
        folded = [name.casefold() for name in vocabulary]
        twins = [name for name in vocabulary if folded.count(name.casefold()) > 1]
        raise ValueError(f"entries differ only by case: {', '.join(twins)}")
    return vocabulary


DISTINCT = AfterValidator(_distinct_without_case)
Id = Annotated[str, AfterValidator(lambda value: check_id("the id", value))]
Prose = Annotated[str, StringConstraints(pattern=NOT_BLANK)]
Description = Annotated[Prose, StringConstraints(max_length=MAX_DESCRIPTION_LENGTH)]
Prompt = Annotated[Prose, StringConstraints(max_length=MAX_PROMPT_LENGTH)]
Evidence = Annotated[
    list[int],
    Field(max_length=MAX_LIST_LENGTH, description="Ordinals of the tool calls that show this."),
]


class Answer(BaseModel):
    """The base of the built-in answers and their parts."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class DatasetGoal(Goal[AnswerT]):
    """A goal whose result is filed on a dataset."""

    dataset_id: Id

    def target(self) -> tuple[str | None, str | None]:
        return self.dataset_id, None

    def dump(self, result: BaseModel) -> bytes:
        # An optional field that was left out stays out, so most results equal the text that came
        # in, and the log holds that text once.
        return result.__pydantic_serializer__.to_json(result, exclude_unset=True)


def declared_name(given: str, vocabulary: Mapping[str, str]) -> str | None:
    """The vocabulary's own spelling of a name given in any letter case."""
    if given in vocabulary:
        return given
    folded = given.casefold()
    return next((name for name in vocabulary if name.casefold() == folded), None)


def vocabulary_lines(vocabulary: Mapping[str, str]) -> str:
    return "\n".join(f"- {name}: {meaning}" for name, meaning in vocabulary.items())


def objects_in(answer: dict[str, Any], field: str) -> list[dict[str, Any]]:
    """The items of a malformed answer's list, with an empty one in place of each non-object."""
    items = answer.get(field)
    return [item if isinstance(item, dict) else {} for item in items] if type(items) is list else []


def evidence_problems(path: str, evidence: object, context: Context) -> Iterator[Problem]:
    recorded = context.tool_calls
    allowed = f"Allowed: 1 to {recorded}" if recorded else "None is recorded, so leave it out"
    for index, ordinal in enumerate(evidence if isinstance(evidence, list) else ()):
        if type(ordinal) is int and not 1 <= ordinal <= recorded:
            message = f"this thread has no tool call {ordinal}. {allowed}"
            yield Problem("unknown_evidence", f"{path}.evidence[{index}]", message)
