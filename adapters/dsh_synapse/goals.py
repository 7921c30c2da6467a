"""Reads and writes a thread's goal, which Synapse keeps beside its list of sessions, and tells a model of it."""

import sqlite3
from collections.abc import Sequence

from dsh_resume.ir import Note, Report
from dsh_resume.sdk import Target, derived_uuid, milliseconds, shaped
from dsh_resume.sdk.sqlite import columns
from dsh_synapse import database
from dsh_synapse.messages import Message
from dsh_synapse.records import Goal

TABLE = "thread_goals"

_SCHEMA = f"""CREATE TABLE IF NOT EXISTS {TABLE} (
    thread_id TEXT PRIMARY KEY NOT NULL, goal_id TEXT NOT NULL, objective TEXT NOT NULL, status TEXT NOT NULL,
    token_budget INTEGER, tokens_used INTEGER NOT NULL DEFAULT 0, time_used_seconds INTEGER NOT NULL DEFAULT 0,
    created_at_ms INTEGER NOT NULL, updated_at_ms INTEGER NOT NULL)"""

_LABEL = "[The goal of this session, which is "
_PAUSED = Note("goal-paused", "The goal is paused, so that no turn starts by itself. `/goal resume` continues it.")


def goals_in(db: sqlite3.Connection, prefix: str) -> dict[str, Goal]:
    """Return the goals of the threads whose ids start with `prefix`."""
    if not columns(db, TABLE):
        return {}
    query = f"SELECT thread_id, objective, status, token_budget, tokens_used FROM {TABLE} WHERE {database.IN_RANGE}"
    return {
        thread: Goal(str(objective), str(status), shaped(budget, int), shaped(used, int) or 0)
        for thread, objective, status, budget, used in db.execute(query, database.range_of(prefix))
    }


def insert(db: sqlite3.Connection, goal: Goal, target: Target, report: Report) -> None:
    """Give a new thread the goal of the one that it was made from. An active goal is paused, since it starts turns."""
    status, now = goal.status, milliseconds(target.now)
    if status == "active":
        status = "paused"
        report.add(_PAUSED)
    key = derived_uuid(target.session_id, "goal").replace("-", "")
    db.execute(_SCHEMA)
    db.execute(
        f"INSERT OR IGNORE INTO {TABLE}"
        " (thread_id, goal_id, objective, status, token_budget, tokens_used, created_at_ms, updated_at_ms)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        [target.session_id, key, goal.objective, status, goal.token_budget, goal.tokens_used, now, now],
    )


def reminder(goal: Goal | None, context: Sequence[Message]) -> str | None:
    """Return a text that stands for an unfinished goal, unless a restore has already put it among these messages.

    Synapse's model can ask for the goal at any time, and another agent's cannot.
    """
    if goal is None or goal.status == "complete":
        return None
    texts = (message.get("content") for message in reversed(context) if message["type"] == "human")
    told = next((text for text in texts if isinstance(text, str) and text.startswith(_LABEL)), None)
    text = _text(goal.objective, goal.status)
    paused_by_us = goal.status == "paused" and told == _text(goal.objective, "active")
    return None if told == text or paused_by_us else text


def _text(objective: str, status: str) -> str:
    return f"{_LABEL}{status.replace('_', ' ')}]\n{objective}"
