"""Tells `dsh doctor` how a graph's last turn ended, which its head checkpoint shows, and what was refused."""

from collections.abc import Iterator

from dsh_resume.ir import Branch, Node, Reasoning, Session
from dsh_resume.sdk import Setup, Source
from dsh_resume.sdk.health import Ending, Finding, Health
from dsh_synapse.blocks import content_of, is_text_and_images
from dsh_synapse.messages import section
from dsh_synapse.records import unpack
from dsh_synapse.settings import CHAT_COMPLETIONS, Settings

_ENDINGS: dict[str, Ending] = {
    "idle": "closed",
    "sealed": "closed",
    "approval": "approval",
    "failed": "failed",
    "crashed-in-tool": "open",
    "crashed-in-turn": "open",
}


class GraphHealth(Health):
    """Diagnoses the threads of any LangGraph application."""

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        return _ENDINGS.get((session.head.meta or {}).get("state", ""), guess)


class SynapseHealth(GraphHealth):
    """Diagnoses Synapse's threads."""

    programs = ("synapse",)

    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def faults(self, source: Source, branch: Branch) -> Iterator[Finding]:
        """Report content that the provider has just refused, and that a new thread would hold in another form.

        Closing the turn does not help then, since every later request has the same content.
        """
        outline = branch.session.log.outline
        failure = next(
            (outline[step[0]] for step in reversed(branch.steps) if outline[step[0]].role != "context"), None
        )
        if failure is None or not failure.error or source.cwd is None:
            return
        settings = Settings(self._setup, source.cwd)
        for node in branch.context():
            if refused := _refused(node, failure.error.lower(), settings):
                yield Finding.at(node, "content-refused", "problem", f"The provider refuses {refused}.")
                return


def _refused(node: Node, error: str, settings: Settings) -> str | None:
    """Describe what of a node an error is about, if the writer does not write it so."""
    message = unpack(node.native) if node.native else {}
    if node.role == "tool" and "image" in error:
        if is_text_and_images(content_of(message.get("content"))):
            return "an image in a tool result"
    elif node.role == "assistant":
        has_reasoning = section(message, "additional_kwargs").get("reasoning_content")
        if "reasoning_content" in error and settings.needs_reasoning and not has_reasoning:
            return "a response without reasoning"
        signers = {part.signer for part in node.parts if isinstance(part, Reasoning)} - {CHAT_COMPLETIONS}
        if "thinking" in error and settings.provider and signers - {settings.provider}:
            return "the thinking of another provider"
    return None
