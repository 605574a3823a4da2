"""One line of plain text for each entry, for timelines."""

from msgspec import Raw

from goalstate.core import events as e
from goalstate.goals.problems import shorten
from goalstate.log.commits import encode
from goalstate.projections.history import Entry


def describe(entry: Entry, length: int = 300) -> str:
    """It holds recorded text, so whoever shows it must escape it."""
    return "(erased)" if entry.erased else shorten(_detail(entry.event), length)


def _detail(event: e.Event) -> str:
    match event:
        case e.ThreadStarted():
            return _text(event.source)
        case e.TurnOpened():
            return event.message or f"goals only; {event.retry_budget} retries"
        case e.GoalDeclared():
            on = f" on {event.dataset}" if event.dataset else ""
            return f"{event.title}{on}"
        case e.GoalResolved():
            return "earlier results filled in"
        case e.ToolCalled():
            return (
                f"#{event.ordinal} {event.name}({_text(event.arguments)}) → {_text(event.result)}"
            )
        case e.Noted():
            return f"{event.kind}: {_text(event.data)}"
        case e.StepAccepted():
            return _text(event.item)
        case e.Unaccepted() | e.ReplyRejected() | e.EffectRefused():
            return "; ".join(map(str, event.problems[:10]))
        case e.Replied() | e.RepliedLate():
            return event.text
        case e.EffectErrored():
            return event.error
        case e.GoalAchieved():
            return _result(e.plain(event.result))
        case e.LabelReviewed():
            ruling = {True: "on", False: "off", None: "ruling lifted"}[event.applies]
            return f"{event.label} {ruling} for {event.dataset}: {event.reason}"
        case e.CheckpointTaken():
            return f"{event.size} commits"
    return getattr(event, "reason", "")


def _text(raw: Raw) -> str:
    return bytes(memoryview(raw)[:4_000]).decode(errors="ignore")


def _result(result: object) -> str:
    match result:
        case {"label_decisions": [*decisions]} if all(type(each) is dict for each in decisions):
            applied = [str(each.get("label")) for each in decisions if each.get("applies")]
            return f"applied: {', '.join(applied) or 'none'}"
        case {"events": [*events]}:
            return f"{len(events)} dataset event{'' if len(events) == 1 else 's'}"
        case {"summary": str(summary)}:
            return summary
        case {"output": output, "constraints": _}:
            result = output
    return encode(result).decode()
