"""Renders a transcript as lines for a terminal or a pipe. A session's text is indented, so none can pass for ours."""

import textwrap
from collections.abc import Callable, Iterable, Iterator

from dsh_resume.ir import Image, Node, Read
from dsh_resume.system.shell import command_line
from dsh_resume.term.text import joined, one_line, safe, styled
from dsh_resume.term.wording import counted, local_time
from dsh_resume.transcript_view.model import LABELS, NO_SUMMARY, Block, CallBlock, TextBlock, TranscriptView

_MAX_LINES, _MAX_CHARACTERS = 12, 1500  # Of a call's input, and of its output.

_SPEAKERS = {"prompt": "User", "answer": "Assistant", "thinking": "Assistant"}

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}

Whole = Callable[[str], str]
"""Gives the command that prints all of the call with a label."""


def turn_lines(
    transcript: TranscriptView,
    turns: Iterable[int],
    whole: Whole,
    width: int | None = None,
    *,
    clean: Callable[[Node], Node] | None = None,
) -> Iterator[str]:
    """Yield these turns, with their messages wrapped if there is a `width`.

    A long call is cut, and ends with the command that gives all of it. `clean` gets each node before that.
    """
    headings = {heading.number: heading for heading in transcript.headings}
    for heading in (headings[number] for number in turns):
        title = f"Turn {heading.number}" if heading.number else heading.preview
        yield ""
        yield joined(styled(f"── {title}", "bold"), styled(f"  {local_time(heading.time)}".rstrip(), "dim"))
        last_speaker, was_call = "", False
        for block in transcript.blocks(heading.number, clean):
            speaker, is_call = _speaker(block) or last_speaker, isinstance(block, CallBlock)
            if speaker != last_speaker:
                yield ""
                yield styled(speaker, "green" if speaker == "User" else "cyan")
            elif not (is_call and was_call):
                yield ""
            yield from _block_lines(block, whole, width)
            last_speaker, was_call = speaker, is_call


def whole_call_lines(call: CallBlock) -> Iterator[str]:
    """Yield all of a call. Its output comes last and is not indented, so that a pipe can use it."""
    call = _unwrapped(call)
    yield _headline(call)
    yield from _input_lines(call, "  ", _input_text(call))
    for inner in call.nested:
        yield joined("  ", _headline(inner))
        yield from _input_lines(inner, "    ", _input_text(inner))
        yield from _indented(inner.output, "    │ ")
    yield from (_image_line(image, "  ") for image in call.images)
    yield ""
    yield styled("Result" if call.output else "The result has no text.", "cyan")
    if call.output:
        yield call.output


def call_command(ref: str, label: str, branch: int | None = None) -> str:
    """Return the command that prints a whole call of the state `ref`, or of one of its dead branches."""
    option = [f"--call={label}"] if label.startswith("-") else ["--call", label]
    option += [] if branch is None else ["--branch", str(branch)]
    return command_line(["dsh", "show", *option, "--", ref] if ref.startswith("-") else ["dsh", "show", ref, *option])


def _speaker(block: Block) -> str | None:
    if isinstance(block, TextBlock):
        return _SPEAKERS.get(block.kind) or LABELS[block.kind]
    return "Assistant" if isinstance(block, CallBlock) else None


def _block_lines(block: Block, whole: Whole, width: int | None) -> Iterator[str]:
    match block:
        case CallBlock():
            yield from _call_lines(_unwrapped(block), whole, "  ")
        case Image():
            yield _image_line(block, "  ")
        case TextBlock("thinking", text):
            yield from (styled(line, "dim") for line in _prose(f"(thinking) {text}", width))
        case TextBlock("error", text):
            yield from (styled(line, "red") for line in _prose(text, width))
        case TextBlock(_, text):
            yield from _prose(text or NO_SUMMARY, width)


def _call_lines(call: CallBlock, whole: Whole, indent: str) -> Iterator[str]:
    inner_indent, whole_input = f"{indent}  ", _input_text(call)
    shown_input, shown_output = _start_of(whole_input), _start_of(call.output)
    yield joined(indent, _headline(call))
    yield from _input_lines(call, inner_indent, shown_input)
    if shown_input != whole_input:
        yield styled(f"{inner_indent}…", "dim")
    for inner in call.nested:
        yield from _call_lines(inner, whole, inner_indent)
    yield from _indented(shown_output, f"{inner_indent}│ ")
    yield from (_image_line(image, inner_indent) for image in call.images)
    if call.is_partial or (shown_input, shown_output) != (whole_input, call.output):
        more_lines = call.output.count("\n", len(shown_output))
        rest = f"… {counted(more_lines, 'more line')}. " if more_lines and not call.is_partial else "… "
        yield styled(f"{inner_indent}{rest}All of it: {whole(call.label)}", "dim")


def _unwrapped(call: CallBlock) -> CallBlock:
    """Return a script of one step as that step, which has all that the script printed."""
    if len(call.nested) != 1 or call.is_partial != call.nested[0].is_partial:
        return call
    return call.nested[0]._replace(label=call.label)


def _headline(call: CallBlock) -> str:
    return joined(styled(f"> {one_line(call.headline)}", "bold"), styled(f"  [{one_line(call.label)}]", "dim"))


def _input_text(call: CallBlock) -> str:
    """Return the call's input or its diffs, as far as the headline does not show them."""
    lines = [] if call.input == call.subject else [call.input]
    if call.language == "json":  # It has a line for each argument. A file's path alone says nothing new.
        arguments = [line.strip() for line in call.input.split("\n")]
        lines = [] if isinstance(call.action, Read) and len(arguments) == 3 else [" ".join(arguments)]
    for diff in call.diffs:
        if diff.path != call.subject or not diff.lines:
            lines.append(f"{diff.verb} {diff.path}")
        lines += diff.lines
    return "\n".join(lines).strip("\n")


def _input_lines(call: CallBlock, indent: str, text: str) -> Iterator[str]:
    for line in _indented(text, ""):
        style = _DIFF_STYLES.get(line[:1]) if call.diffs else None
        yield styled(indent + line, style) if style else indent + line


def _start_of(text: str) -> str:
    return "\n".join(text[:_MAX_CHARACTERS].split("\n")[:_MAX_LINES])


def _indented(text: str, indent: str) -> list[str]:
    return [indent + line for line in safe(text).strip("\n").split("\n")] if text else []


def _prose(text: str, width: int | None) -> Iterator[str]:
    for line in _indented(text, "  "):
        if width is None or len(line) <= width:
            yield line
        else:
            yield from textwrap.wrap(
                line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )


def _image_line(image: Image, indent: str) -> str:
    return styled(f"{indent}[{one_line(image.media_type)}]", "dim")
