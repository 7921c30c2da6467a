"""Tells apart what Claude Code puts on the user's side: the user's own words, supplied context, and boilerplate.

Only what the tables here name is boilerplate. Any other text travels.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dsh_resume.ir import Content, Text
from dsh_resume.sdk import untagged

_REMINDER, _REMINDER_END = "<system-reminder>", "</system-reminder>"
_CAVEATS = ("<local-command-caveat>", "Caveat: The messages below")

_BOILERPLATE_OPENINGS = (
    *_CAVEATS,
    "<tools-used-before-summary>",
    "Continue from where you left off.",
    "Output token limit hit.",
    "The following deferred tools",
    "The following skills are",
    "The task tools haven't been used",
    "The TodoWrite tool hasn't been used",
    "The user named this session",
    "This is a reminder that your todo list",
    "Whenever you read a file,",
    "Your todo list has changed.",
)
"""How those reminders and hidden messages begin that are only about Claude Code itself."""

_CONTEXT_LABELS = {
    "system-reminder": "Context",
    "command-contents": "The command's text",
    "local-command-stdout": "Output",
    "local-command-stderr": "Error output",
    "session-start-hook": "Output of a hook",
    "user-prompt-submit-hook": "Output of a hook",
    "post-tool-use-hook": "Output of a hook",
    "ide_opened_file": "From the editor",
    "ide_selection": "From the editor",
    "ide_diagnostics": "From the editor",
}
"""The tags around context that comes before a prompt or stands alone, and the label that each travels under."""

_UI_COMMANDS = frozenset(
    {
        *("agents", "autocompact", "bashes", "branch", "bug", "clear", "color", "compact", "config", "context", "copy"),
        *("cost", "desktop", "diff", "doctor", "effort", "exit", "export", "extra-usage", "fast", "feedback", "help"),
        *("hooks", "ide", "keybindings", "login", "logout", "mcp", "memory", "model", "output-style", "permissions"),
        *("plugin", "privacy-settings", "quit", "rate-limit-options", "release-notes", "reload-plugins"),
        *("remote-control", "rename", "resume", "rewind", "sandbox", "skills", "stats", "status", "tasks"),
        *("terminal-setup", "theme", "todos", "tui", "upgrade", "usage", "vim", "voice"),
    }
)
"""The commands that only steer Claude Code, so that neither they nor their output travel."""

_COMMAND_TAGS = ("command-name", "command-message", "command-args", "skill-format")
_OUTPUT_TAGS = ("local-command-stdout", "local-command-stderr")
_SHELL_LABELS = {"bash-input": "[The user ran] ", "bash-stdout": "[Output]\n", "bash-stderr": "[Error output]\n"}
_TASK_LABELS = {"task-notification": "[A background task reports]\n"} | {
    name: f"{name}: "
    for name in ("task-id", "tool-use-id", "output-file", "status", "summary", "note", "result", "usage")
}

_MESSAGE_TAGS = (
    *("agent-message", "channel", "coordinator-relay", "cross-session-message", "teammate-message"),
    *("mcp-polling-update", "mcp-resource-update", "remote-review", "tick", "user-memory-input"),
)
"""The tags around a message that is no prompt, though it is recorded as one. Their attributes name the sender."""

_OPENING_TAG = re.compile(rf"\s*<({'|'.join((*_CONTEXT_LABELS, *_COMMAND_TAGS, 'local-command-caveat'))})>")
_LABELLED = re.compile(rf"\s*<({'|'.join(_SHELL_LABELS)}|task-notification)>")
_NOT_A_PROMPT = re.compile(rf"{_LABELLED.pattern}|\s*(<({'|'.join(_MESSAGE_TAGS)})[ >]|\[Request interrupted by user)")
_ANY_OPENING_TAG = re.compile(r"\s*<([a-z][\w-]*)[ >]")
_REMINDER_LINES = re.compile(rf"^({_REMINDER}\n(?:(?!{_REMINDER}).)*?\n{_REMINDER_END}\n)", re.DOTALL | re.MULTILINE)


class _Tagged(NamedTuple):
    tag: str
    content: str
    whole: str


class UserText:
    """Splits the texts of one file's user messages, in order: what a command means depends on the text before it."""

    def __init__(self) -> None:
        self._after_caveat = False
        self._after_ui_command = False

    def split(self, text: str, *, typed: bool = True) -> list[Text]:
        """Return the parts of a text. Unless it may be `typed` by the user as a prompt, none is the user's own."""
        blocks, rest = _leading_blocks(text)
        tags = {block.tag: block.content for block in blocks}
        if "command-name" in tags and not rest.strip():
            parts = [*self._command(text, tags, typed=typed)]
            parts += (_context(block) for block in blocks if block.tag not in _COMMAND_TAGS)
        elif self._after_ui_command and blocks and tags.keys() <= set(_OUTPUT_TAGS) and not rest.strip():
            parts = [Text(text, injected=True)]
        else:
            self._after_ui_command = False
            parts = [_context(block) for block in blocks]
            if rest.strip() or not blocks:
                parts += _own_parts(rest, typed=typed)
        self._after_caveat = text.startswith(_CAVEATS)
        return parts

    def _command(self, text: str, tags: dict[str, str], *, typed: bool) -> Iterator[Text]:
        """Yield a slash command's tags as boilerplate, and the command as the user typed it if it is to travel.

        A command that expands to a prompt has its message first. A built-in one, such as `/goal`, has its name first,
        and asks the model if it has arguments and no caveat before it.
        """
        name, arguments = tags["command-name"], tags.get("command-args", "")
        command = f"{name} {arguments}".strip()
        expands = next(tag for tag in tags if tag in _COMMAND_TAGS) == "command-message"
        self._after_ui_command = not expands and name.removeprefix("/") in _UI_COMMANDS
        yield Text(text, injected=True)
        if expands or (typed and arguments.strip() and not (self._after_caveat or self._after_ui_command)):
            yield Text(command, supplied=not typed)
        elif not self._after_ui_command or (name == "/compact" and arguments.strip()):  # It says what is to be kept.
            yield Text(f"[The user ran] {command}", supplied=True)


def is_prompt(parts: tuple[Content, ...]) -> bool:
    """Return whether a person addressed these parts to the model."""
    for part in parts:
        if not isinstance(part, Text):
            return True
        if _NOT_A_PROMPT.match(part.text):
            return False
        if not (part.injected or part.supplied):
            return True
    return False


def with_context_marked(parts: list[Content]) -> list[Content]:
    """Mark as supplied each text that is wholly inside a tag, if the user's plain words stand beside it.

    That is how an editor adds what it has open, under tags that differ from one editor and release to the next.
    """
    own = [part for part in parts if isinstance(part, Text) and not (part.injected or part.supplied)]
    wrapped = [part for part in own if _is_wrapped(part.text)] if len(own) > 1 else []
    if len(wrapped) == len(own):
        return parts
    return [Text(part.text, supplied=True) if isinstance(part, Text) and part in wrapped else part for part in parts]


def split_result(text: str) -> list[Text]:
    """Split a tool's output from the reminders after it. They keep their tags, since they may be a file's content."""
    body, reminders = _trailing_reminders(text)
    return [*([Text(body)] if body or not reminders else []), *map(_verbatim_reminder, reminders)]


def split_summary(text: str) -> list[Text]:
    """Split a summary from the reminders in the middle of it."""
    pieces = enumerate(_REMINDER_LINES.split(text))  # Every second piece is a reminder.
    return [_verbatim_reminder(piece) if index % 2 else Text(piece) for index, piece in pieces if piece]


def without_reminder_tags(text: str) -> str:
    """Return what a reminder says, or any other text as it is."""
    stripped = text.strip()
    if stripped.startswith(_REMINDER) and stripped.endswith(_REMINDER_END):
        return stripped.removeprefix(_REMINDER).removesuffix(_REMINDER_END).strip("\n")
    return text


def _leading_blocks(text: str) -> tuple[list[_Tagged], str]:
    """Return the blocks of known tags with which a text begins, and the rest of it."""
    blocks, end = [], 0
    while opening := _OPENING_TAG.match(text, end):
        closing = text.find(f"</{opening[1]}>", opening.end())
        if closing < 0:
            break
        start, end = end, closing + len(opening[1]) + len("</>")
        blocks.append(_Tagged(opening[1], text[opening.end() : closing], text[start:end]))
    return blocks, text[end:]


def _trailing_reminders(text: str) -> tuple[str, list[str]]:
    """Return a text without the reminders that were appended to it on lines of their own, and those reminders."""
    end, reminders = len(text), []
    while text[max(0, end - 40) : end].rstrip().endswith(_REMINDER_END):
        start = text.rfind(_REMINDER, 0, end)
        if start < 0 or (start and text[start - 1] != "\n"):
            break
        reminders.append(text[start:end])
        end = start
    return text[:end], reminders[::-1]


def _own_parts(text: str, *, typed: bool) -> Iterator[Text]:
    """Yield the parts of a text that has no context before it."""
    body, reminders = _trailing_reminders(text)
    if not typed and body.startswith(_BOILERPLATE_OPENINGS):
        yield Text(body, injected=True)
    elif opening := _LABELLED.match(body):
        *original, labelled = untagged(body, _SHELL_LABELS if opening[1] in _SHELL_LABELS else _TASK_LABELS)
        yield from (*original, Text(labelled.text, supplied=not typed))
    elif body or not reminders:
        yield Text(body, supplied=not typed)
    for reminder in reminders:
        yield _context(_Tagged("system-reminder", without_reminder_tags(reminder), reminder))


def _context(block: _Tagged) -> Text:
    """Return a tagged block as context under a plain label, or as boilerplate."""
    content = block.content.strip("\n")
    is_boilerplate = block.tag == "system-reminder" and content.lstrip().startswith(_BOILERPLATE_OPENINGS)
    if is_boilerplate or block.tag == "local-command-caveat" or not content.strip():
        return Text(block.whole, injected=True)
    if block.tag not in _CONTEXT_LABELS:
        return Text(block.whole, supplied=True)
    return Text(f"[{_CONTEXT_LABELS[block.tag]}]\n{content}", supplied=True)


def _verbatim_reminder(reminder: str) -> Text:
    is_boilerplate = without_reminder_tags(reminder).lstrip().startswith(_BOILERPLATE_OPENINGS)
    return Text(reminder, injected=is_boilerplate, supplied=not is_boilerplate)


def _is_wrapped(text: str) -> bool:
    opening = _ANY_OPENING_TAG.match(text)
    return opening is not None and text.rstrip().endswith(f"</{opening[1]}>")
