"""Words what `--apply` changes in a checkout, what it leaves, and what stops it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from dsh_resume.ir import Note
from dsh_resume.term.wording import SHORT_ID, counted, listed
from dsh_resume.workspace.apply_history import WAY_OUT, Refused
from dsh_resume.workspace.apply_plan import Plan, Why
from dsh_resume.workspace.checkout import BRANCHES, HEAD
from dsh_resume.workspace.journal import Side
from dsh_resume.workspace.paths import printable

_MAX_CONFLICTS = 50

_LEFT: dict[Why, str] = {
    "local": "Local changes that the conversation does not have are kept",
    "committed": "Files that were committed since, outside the conversation, are kept",
    "ignored": "Files that git ignores here are not applied",
    "private": "Likely secrets, and files that could not be saved, are not applied",
    "filter": "No git filter is run, so these files are not applied (`git restore FILE` brings the committed version)",
    "hidden": "Files that are marked skip-worktree or assume-unchanged are not applied",
    "large": "Files that were too large to save are not applied",
    "link": "Links that lead out of the folder or into .git are not applied",
    "nested": "Files inside another repository are not applied",
    "settings": "Received agent settings and hooks are not applied",
    "redacted": "Files that would get a placeholder where yours may have the real text are not applied",
}


class Conflicts(Refused):
    """Local changes are in the way. `paths` has the reason for each."""

    kind = "conflict"

    def __init__(self, message: str, paths: Mapping[str, str], *, hint: str) -> None:
        super().__init__(message, hint=hint)
        self.paths = dict(paths)


def conflicts(sentence: str, reasons: Mapping[str, str], hint: str) -> Conflicts:
    """Return an error that lists the conflicts by reason."""
    reasons = {printable(path): reason for path, reason in sorted(reasons.items())}
    groups = {reason: [path for path in reasons if reasons[path] == reason] for reason in reasons.values()}
    by_reason = "; ".join(f"{listed(names, _MAX_CONFLICTS)} ({reason})" for reason, names in groups.items())
    return Conflicts(f"{sentence}: {by_reason}.", reasons, hint=hint)


def conflict_error(plan: Plan) -> Conflicts:
    aside = "Set them aside with `git stash -u`" if plan.move else "Move them away"
    hint = f"Nothing was changed. {aside}, or leave out --apply to keep the files as they are. Or {WAY_OUT}"
    return conflicts(f"Local changes in {plan.root} conflict with the conversation's", plan.conflicts, hint)


def change_note(root: Path, before: Side, after: Side, *, made: bool) -> Note:
    """Return the note that says what was changed, or, unless the change is `made`, what would be."""
    changes = list(describe_change(before, after))
    data = {"written": _sorted(after, written=True), "deleted": _sorted(after, written=False)}
    if not changes:
        return Note("applied", f"No file in {root} needs to change.", count=0, data=data)
    opening = f"Applied to {root}" if made else f"This would apply to {root}"
    return Note("applied", f"{opening}: {'; '.join(changes)}.", data=data)


def describe_change(before: Side, after: Side) -> Iterator[str]:
    """Yield a phrase for each thing that differs between two sides of a change."""
    head = after.refs.get(HEAD)
    if head and head != before.refs[HEAD]:
        is_branch = head.startswith(BRANCHES)
        yield f"switched to branch {_branch(head)}" if is_branch else f"head detached at {head[:SHORT_ID]}"
    for name, commit in after.refs.items():
        if name != HEAD and commit != before.refs[name]:
            yield f"{_branch(name)} moved to {commit[:SHORT_ID]}" if commit else f"branch {_branch(name)} removed"
    for verb, names in (("written", _sorted(after, written=True)), ("deleted", _sorted(after, written=False))):
        if names:
            yield f"{counted(len(names), 'file')} {verb} ({listed(names)})"
    if not after.files and before.index != after.index:
        yield "the index updated"


def left_notes(plan: Plan, settings: Sequence[str]) -> Iterator[Note]:
    """Yield a warning for each reason why the checkout stays unlike the conversation's. `settings` were received."""
    for why, sentence in _LEFT.items():
        if names := sorted(printable(path) for path, reason in plan.left.items() if reason == why):
            message = f"{sentence}: {', '.join(names) if why == 'settings' else listed(names)}."
            if why == "settings":
                data = {"which": names, "for_model": message}  # The model is not told how to approve them.
                advice = "If you trust their sender, run this again with --yes."
                yield Note("agent-settings", f"{message} {advice}", "warning", len(names), data)
            else:
                yield Note(f"apply-{why}", message, "warning", len(names), {"which": names})
    if names := sorted(printable(path) for path in plan.redacted if path in plan.files):
        message = f"These files have placeholders where text was redacted: {listed(names)}."
        yield Note("placeholders-applied", message, "warning", len(names), {"which": names})
    if settings and not plan.held:
        names = [printable(path) for path in settings]
        message = f"Received agent settings and hooks are applied, as confirmed: {', '.join(names)}."
        yield Note("settings-applied", message, count=len(names), data={"which": names})
    if plan.move and plan.move.busy:
        message = f"The conversation's branch is checked out in {plan.move.busy}, so this folder stays on its own."
        yield Note("drift-branch", message, "warning")
    elif plan.move and plan.move.then != plan.commit:
        at = f"commit {plan.commit[:SHORT_ID]}" if plan.commit else "no commit"
        message = (
            f"The conversation was at {at}. The branch keeps its later commits, so where the files differ from "
            "those, git shows uncommitted changes."
        )
        yield Note("drift-commit", message, "warning")


def _sorted(side: Side, *, written: bool) -> list[str]:
    return sorted(printable(path) for path, blob in side.files.items() if (blob is not None) == written)


def _branch(ref: str) -> str:
    return printable(ref.removeprefix(BRANCHES))
