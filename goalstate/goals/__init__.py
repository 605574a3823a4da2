"""What can be asked for, and what counts as an answer."""

# Imported for their side effect: each registers its goal type, which reading a log relies on.
from goalstate.goals import defined, intervals, summary, triage

__all__ = ["defined", "intervals", "summary", "triage"]
