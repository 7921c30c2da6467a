"""What a page says about its session, in either format."""

from datetime import UTC, datetime

from dsh_resume.display.transcript import Transcript
from dsh_resume.passes.wording import counted

LABELS = {"thinking": "Thinking", "context": "Context", "compaction": "Compacted here", "error": "Error"}
NO_SUMMARY = "No readable summary was recorded."


def title_of(transcript: Transcript) -> str:
    return transcript.head.title or "Untitled session"


def facts_of(transcript: Transcript) -> list[tuple[str, str]]:
    """Labels with values. What is not known is left out."""
    head, env = transcript.head, transcript.head.environment
    turns = [heading for heading in transcript.headings if heading.number]
    facts = {
        "Agent": f"{head.adapter} {env.agent_version or ''}".strip(),
        "Model": env.model,
        "Length": counted(len(turns), "turn"),
        "Folder": env.cwd,
        "Branch": env.git and env.git.branch,
        "Session": head.session_id,
    }
    return [(label, value) for label, value in facts.items() if value]


def utc_time(time: datetime | None) -> str:
    """A page is read elsewhere, so it is not in this machine's zone."""
    try:
        return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if time else ""
    except OverflowError:
        return ""
