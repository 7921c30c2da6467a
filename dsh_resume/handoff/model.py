"""What a handoff note holds, and for how long it holds."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

Policy = Literal["ensure-active", "reference-only"]
POLICIES: tuple[Policy, ...] = ("ensure-active", "reference-only")
DEFAULT_HOURS, MAX_HOURS = 24, 168
_CLOCK_SKEW = timedelta(minutes=5)


class Handoff(Struct, frozen=True, kw_only=True):
    """The fields from `next_action` to `git_status` are the file's sections, in its order.

    An edit can leave `saved` or the window unreadable; they are then `None`. `other` has the sections that it added.
    """

    saved: datetime | None = None
    resume_window_hours: int | None = DEFAULT_HOURS
    branch: str | None = None
    commit: str | None = None
    adapter: str | None = None
    session_id: str | None = None
    snapshot: str | None = None
    goal_objective: str | None = None
    goal_resume_policy: Policy = "reference-only"
    next_action: str | None = None
    first_command: str | None = None
    allowed_before_first_command: str | None = None
    avoid_before_first_command: str | None = None
    stop_condition: str | None = None
    route_id: str | None = None
    route_owner: str | None = None
    handoff_focus: str | None = None
    working_on: str | None = None
    blockers: str | None = None
    avoid: str | None = None
    verification_state: str | None = None
    learnings: str | None = None
    introspection: str | None = None
    relevant_files: tuple[str, ...] = ()
    relevant_commits: str | None = None
    useful_commands: str | None = None
    files_edited_in_session: tuple[str, ...] = ()
    open_plan_items_in_session: tuple[str, ...] = ()
    git_status: str | None = None
    other: dict[str, str] = {}

    def is_fresh(self, now: datetime) -> bool:
        """A time in the future would never expire, so it does not count."""
        if self.saved is None or self.resume_window_hours is None:
            return False
        return -_CLOCK_SKEW <= now - self.saved <= timedelta(hours=self.resume_window_hours)

    def is_goal_active(self, now: datetime) -> bool:
        return bool(self.goal_objective) and self.goal_resume_policy == "ensure-active" and self.is_fresh(now)


_FIELDS = Handoff.__struct_fields__
SECTIONS = _FIELDS[_FIELDS.index("next_action") : _FIELDS.index("other")]
LISTS = ("relevant_files", "files_edited_in_session", "open_plan_items_in_session")


def hours_from(text: str) -> int | None:
    """`None` unless it is a window that a note may have."""
    digits = text.strip()
    valid = digits.isascii() and digits.isdigit() and len(digits) < 10 and 1 <= int(digits) <= MAX_HOURS
    return int(digits) if valid else None


def policy_from(text: str) -> Policy | None:
    return next((policy for policy in POLICIES if policy == text.strip()), None)
