"""Tells what each text of a user or developer message is: the user's words, context, or Codex's own boilerplate.

Newer releases label each text. For the others, and for what an editor or an app has put into a prompt, its tags tell.
Only what is listed here is boilerplate: any other text travels.
"""

import html
import re
from typing import NamedTuple

from msgspec import Raw, Struct

from dsh_resume.ir import Text
from dsh_resume.sdk import shaped, untagged

# Setup describes the machine, the tools and the permissions. Codex adds it afresh to a session that lacks it.
_SETUP_LABELS = (
    "agents_md.instructions",
    "apps.instructions",
    "collaboration_mode.instructions",
    "current_time.",
    "environments.environment_context",
    "environments.instructions",
    "exec.command_sessions",
    "generic.content_filter_guidance",
    "guardian.",
    "host_skills.instructions",
    "images.resize_notice",
    "managed_config.developer_instructions",
    "memories.instructions",
    "model.base_instructions",
    "model_switch.instructions",
    "multi_agent.mode_instructions",
    "multi_agent.model_catalog",
    "multi_agent.role_instructions",
    "multi_agent.usage_hint",
    "network_proxy.rule_saved",
    "permissions.approved_command_prefix_saved",
    "permissions.instructions",
    "persistent_mode.",
    "plugins.instructions",
    "plugins.recommendations",
    "realtime_conversation.end_instructions",
    "realtime_conversation.start_instructions",
    "rollout_budget.",
    "skills.catalog",
    "token_budget.",
    "tools.deferred_namespaces",
    "tools.incremental_updates",
    "tools.removed_definition",
)
_SETUP_TAGS = ("environment_context", "permissions instructions", "recommended_plugins", "user_instructions")
_DEVELOPER_SETUP_TAGS = (
    *_SETUP_TAGS,
    "app-context",
    "apps_instructions",
    "catalog_apps_instructions",
    "collaboration_mode",
    "command_sessions",
    "content_filter_guidance",
    "context_window",
    "context_window_guidance",
    "context_window_reminder",
    "current_time_reminder",
    "current_time_unavailable",
    "environments_instructions",
    "git_attribution",
    "image_resize_notice",
    "managed_developer_instructions",
    "model_catalog",
    "model_catalog_change",
    "model_instructions",
    "model_switch",
    "multi_agent_mode",
    "multi_agent_role",
    "persistent_mode",
    "personality_spec",
    "plugins_instructions",
    "realtime_conversation",
    "rollout_budget",
    "skills_instructions",
    "tools",
    "turn_aborted",
)
_DEVELOPER_SETUP_OPENINGS = (
    "# Collaboration Mode",
    "# Plan Mode",
    "## Memory\n",
    "Allowed network rule saved",
    "Approved command prefix saved",
    "Capabilities from the `",
    "Denied network rule saved",
    "You are Codex",
    "You are `/root",
)
_INSTRUCTION_FILES = re.compile(r"# AGENTS\.md instructions(?: for |\n|\Z)")

# These are for Codex's model only, but they belong to their place in the history.
_WARNING_OPENINGS = (
    "Warning: apply_patch was requested via",
    "Warning: The maximum number of unified exec",
    "Warning: Your account was flagged",
)
_ATTACHMENT_WRAPPER = re.compile(r"<(?:image|audio)(?: name=[^\n]*)?>|</(?:image|audio)>")

_SUMMARY_OPENING = "Another language model started to solve this problem"
_GOAL_OPENINGS = ('<codex_internal_context source="goal">', "<goal_context>")
_DEVELOPER_GOAL_OPENINGS = ("Continue working toward the active thread goal", "The active thread goal ")
_GOAL_LABEL = Text("[The goal to work toward]", supplied=True)

# By its outermost tag, the plain labels that stand for the tags of a message.
_REPORTS = {
    "user_shell_command": {"user_shell_command": "", "command": "[The user ran] ", "result": ""},
    "subagent_notification": {"subagent_notification": "[A subagent reports]\n"},
    "user_action": {"user_action": "", "context": "", "action": "[The user started] ", "results": ""},
}
_RELAYED = {
    "codex_delegation": {"codex_delegation": "", "source_thread_id": "[A message from the thread] ", "input": ""},
    "heartbeat": {"heartbeat": "[A scheduled automation runs]\n"},
}
_CONTEXT = {
    "skill": {"skill": "", "name": "[The user invoked the skill] ", "path": "[Its file] "},
    "agent_message_board_notification": {"agent_message_board_notification": "[A subagent posts]\n"},
}
_SUPPLIERS = {
    "hooks.": "[Context from a hook]",
    "additional_content.": "[Context from the app]",
    "generic.developer_instructions": "[Instructions that were set for this session]",
}

_OPENING_TAG = re.compile(r"<([a-z][a-z_-]*(?: instructions)?)(?: [^<>\n]*)?>")
_REQUEST_HEADING = re.compile(r"^## My request(?: for Codex)?:[ \t]*\r?\n?", re.MULTILINE)
_OBJECTIVE = re.compile(r"<((?:untrusted_)?objective)>(.*)</\1>", re.DOTALL)
_USER_GOAL = re.compile(r'^User set the goal: (".*")$', re.MULTILINE)
_SKILL_NAME = re.compile(r"<name>([^<]+)</name>")


class Fragment(NamedTuple):
    """A text of a message, as IR parts.

    A `prompt` has the user's own words. What is `relayed` has none, but Codex counts it as a turn. `setup` is never
    written to a new session. `goal` is the objective that it states, and `skill` the skill whose text it is.
    """

    parts: tuple[Text, ...]
    prompt: bool = False
    relayed: bool = False
    setup: bool = False
    goal: str | None = None
    skill: str | None = None


class _Answer(Struct):
    question: str
    answer: str


def fragment_of(role: str, text: str, label: str | None) -> Fragment:
    """Classify a text by the role of its message, Codex's label for it, and its tags."""
    label = label if label and label != "unknown" else ""
    if label.startswith(_SETUP_LABELS):
        return _setup(text)
    if role != "user":
        return _developer_fragment(text, label)
    tag, inside = _wrapping(text)
    if _ATTACHMENT_WRAPPER.fullmatch(text.strip()):
        return _aside(text)
    if tag in _RELAYED:
        return Fragment((_relabelled(text, _RELAYED[tag]),), relayed=True)
    if tag == "send_user_message_question_reply" and (answers := shaped(Raw(inside.encode()), list[_Answer])):
        return _answers(answers)
    if label.startswith("user.") and not label.startswith("user.goal"):
        return _prompt(text)
    if fragment := _listed_fragment(text, tag, inside):
        return fragment
    if label:
        return _supplied(text, label)
    # An app's tags have names of several words, unlike those with which people mark up a prompt.
    if "_" in tag or "-" in tag:
        return _supplied(text, label)._replace(relayed=True)
    return _prompt(text)


def named_output(name: str, text: str) -> Fragment:
    """Classify a text that Codex gave the model as the output of a tool that was never called."""
    if name == "goal_objective":
        return _goal(text)
    tag, _ = _wrapping(text)
    if tag in _RELAYED:
        return Fragment((_relabelled(text, _RELAYED[tag]),))
    return Fragment((Text(f"[Context from {name}]\n{text}", supplied=True),))


def summary_parts(text: str) -> list[Text]:
    """Split a summary from the line with which Codex opens it."""
    opening, newline, summary = text.partition("\n")
    if text.startswith(_SUMMARY_OPENING) and summary:
        return [Text(opening + newline, injected=True), Text(summary)]
    return [Text(text)]


def _wrapping(text: str) -> tuple[str, str]:
    """Return the name of the tag that encloses a whole text, and what is inside it. Both are empty if none does."""
    text = text.strip()
    opening = _OPENING_TAG.match(text)
    if opening and text.endswith(closing := f"</{opening[1]}>"):
        return opening[1], text[opening.end() : -len(closing)].strip()
    return "", ""


def _listed_fragment(text: str, tag: str, inside: str) -> Fragment | None:
    """Return the fragment if the text is one that Codex itself sends from the user's side."""
    start = text.lstrip()
    if tag in _SETUP_TAGS or _INSTRUCTION_FILES.match(start):
        return _setup(text)
    if tag == "turn_aborted" or start.startswith(_WARNING_OPENINGS):
        return _aside(text)
    if tag in _REPORTS:
        return Fragment(tuple(untagged(text, _REPORTS[tag])), relayed=tag == "user_action")
    if start.startswith(_SUMMARY_OPENING):
        return Fragment(tuple(summary_parts(text)))
    if tag in _CONTEXT:
        name = _SKILL_NAME.match(inside) if tag == "skill" else None
        return Fragment((_relabelled(text, _CONTEXT[tag]),), skill=name[1] if name else None)
    if tag == "hook_prompt":
        return _supplied(html.unescape(inside), "hooks.")
    if tag and start.startswith(_GOAL_OPENINGS):
        return _goal_reminder(text)
    if tag and start.startswith('<codex_internal_context source="user_goal">'):
        return _user_goal(inside)
    return None


def _developer_fragment(text: str, label: str) -> Fragment:
    start = text.lstrip()
    opening = _OPENING_TAG.match(start)
    if label.startswith(("hooks.", "additional_content.")):
        return _supplied(text, label)
    if opening and opening[1] in _DEVELOPER_SETUP_TAGS:
        # An app may add its user's instructions after its own.
        own, closing, rest = text.rpartition(f"</{opening[1]}>")
        if closing and rest.strip():
            return Fragment((Text(own + closing, injected=True), *_developer_fragment(rest, label).parts), setup=True)
        return _setup(text)
    if start.startswith(_DEVELOPER_GOAL_OPENINGS):
        return _goal_reminder(text)
    if not label and start.startswith(_DEVELOPER_SETUP_OPENINGS):
        return _setup(text)
    return _supplied(text, label)


def _prompt(text: str) -> Fragment:
    """Split the user's request from the open files, selections and comments that an editor or an app puts before it."""
    headings = list(_REQUEST_HEADING.finditer(text)) if text.lstrip().startswith(("#", "<")) else []
    if headings and (request := text[headings[-1].end() :]).strip():
        return Fragment((Text(text[: headings[-1].end()], supplied=True), Text(request.strip())), prompt=True)
    return Fragment((Text(text),), prompt=True)


def _answers(answers: list[_Answer]) -> Fragment:
    pairs = ((Text(f"[The user answers] {each.question}", supplied=True), Text(each.answer)) for each in answers)
    return Fragment(tuple(part for pair in pairs for part in pair), prompt=True)


def _user_goal(change: str) -> Fragment:
    """Convert the user's change of the goal. Codex leaves a long objective out of it, and states that later."""
    stated = _USER_GOAL.search(change)
    objective = shaped(Raw(stated[1].encode()), str) if stated else None
    if not stated or not objective:
        return Fragment((Text(change, supplied=True),))
    rest = change.replace(stated[0], "").strip()
    status = [Text(rest, supplied=True)] if rest else []
    return Fragment((_GOAL_LABEL, Text(objective), *status), prompt=True, goal=objective)


def _goal_reminder(text: str) -> Fragment:
    """Convert the message that sends the model back to its goal. In older releases nothing else has the objective."""
    stated = _OBJECTIVE.search(text)
    if stated is None:
        return _aside(text)
    goal = _goal(html.unescape(stated[2].strip()))
    return goal._replace(parts=(Text(text, injected=True), *goal.parts))


def _goal(objective: str) -> Fragment:
    return Fragment((_GOAL_LABEL, Text(objective, supplied=True)), goal=objective)


def _relabelled(text: str, labels: dict[str, str]) -> Text:
    return Text(untagged(text, labels)[-1].text, supplied=True)


def _supplied(text: str, label: str) -> Fragment:
    supplier = next((name for prefix, name in _SUPPLIERS.items() if label.startswith(prefix)), "[Context from Codex]")
    return Fragment((Text(f"{supplier}\n{text}", supplied=True),) if text.strip() else ())


def _setup(text: str) -> Fragment:
    return Fragment((Text(text, injected=True),), setup=True)


def _aside(text: str) -> Fragment:
    return Fragment((Text(text, injected=True),))
