"""The published sessions in `../shared/corpus`."""

from tests.support.shared import SHARED

# No model was ever addressed in these: they are empty, or hold only a summary or local commands.
WITHOUT_CONVERSATION = ("2c5941bd", "b23cbd1d", "4e27c414", "a95fea4a")


def conversations():
    """The sessions by a short label. A subagent's file is part of its session."""
    return {
        f"{path.relative_to(SHARED).parts[1]}.{path.stem[-12:]}": path
        for path in sorted(SHARED.glob("corpus/**/*.jsonl"))
        if not path.name.startswith(("agent-", *WITHOUT_CONVERSATION))
    }
