"""Of a session that someone else may have made, only the conversation is written: no authority travels."""

from dsh_resume.ir import Node, Report, Tally, Text

_LEFT_OUT = Tally(
    "received-records-dropped",
    "info",
    "The snapshot is from elsewhere, so 1 record of settings, hooks or a system prompt is left out.",
    "The snapshot is from elsewhere, so {n} records of settings, hooks or a system prompt are left out.",
)


def conversation_only(step: list[Node], report: Report) -> list[Node]:
    """By role, and not by a list of known dangers, so that it holds for records and agents yet to come.

    What an agent added on the user's side can take any form in its record, so just its text stays.
    """
    kept = []
    for node in step:
        if node.native is None or node.role not in ("event", "context"):
            kept.append(node)
        elif node.role == "event" or (node.meta or {}).get("kind") == "system-prompt":
            report.count(_LEFT_OUT)
        else:
            kept.append(node.with_parts(Text(part.text) if isinstance(part, Text) else part for part in node.parts))
    return kept
