"""A transcript as one HTML file. It has no script: `details` folds, and anchors lead to the turns."""

import re
from collections.abc import Iterable, Iterator

from dsh_resume.display.diffs import Diff
from dsh_resume.display.escapes import safe
from dsh_resume.display.facts import LABELS, NO_SUMMARY, facts_of, title_of, utc_time
from dsh_resume.display.highlight import highlighted, lexer_for, lexer_named
from dsh_resume.display.page import escape, page, stylesheet
from dsh_resume.display.prose import LARGEST, prose
from dsh_resume.display.transcript import Block, Call, Heading, Said, Transcript
from dsh_resume.ir import Image, Read, Report, Tally
from dsh_resume.passes.images import media_type_of
from dsh_resume.passes.wording import shortened

BAD_IMAGE = Tally(
    "image-invalid",
    "loss",
    "1 image is damaged, or not a PNG, JPEG, GIF or WebP; it is only named.",
    "{n} images are damaged, or not a PNG, JPEG, GIF or WebP; they are only named.",
)

_NUMBERED = re.compile(r"( *\d+[\t→])?(.*)")
_ROWS = {"+": "ins", "-": "del"}
_HINT = 160


def html_page(transcript: Transcript, report: Report) -> Iterator[str]:
    return page(title_of(transcript), _body(transcript, report), stylesheet("session.css"))


def _body(transcript: Transcript, report: Report) -> Iterator[str]:
    headings = transcript.headings
    if len(headings) > 1:
        yield '<a class="jump" href="#turns">Turns</a>\n<nav id="turns" aria-label="Turns">\n'
        yield '<a class="close" href="#-">Close</a>\n'
        for number, _, opening in headings:
            yield f'<a href="#turn-{number}"><b>{number or ""}</b><span>{escape(opening) or "…"}</span></a>\n'
        yield "</nav>\n"
    yield f"<main>\n<header>\n<h1>{escape(title_of(transcript))}</h1>\n<dl>\n"
    yield from (f"<div><dt>{label}</dt><dd>{escape(value)}</dd></div>\n" for label, value in facts_of(transcript))
    yield "</dl>\n</header>\n"
    for heading in headings:
        yield f'<section id="turn-{heading.number}">\n{_heading(heading, headings[0].number, headings[-1].number)}\n'
        yield from _blocks(transcript.blocks(heading.number), report)
        yield "</section>\n"
    yield "</main>\n"


def _heading(heading: Heading, first: int, last: int) -> str:
    number, time, opening = heading
    steps = "".join(
        f'<a href="#turn-{to}" rel="{rel}" aria-label="Turn {to}">{arrow}</a>'
        for to, rel, arrow in ((number - 1, "prev", "↑"), (number + 1, "next", "↓"))
        if first <= to <= last
    )
    name = f"Turn {number}" if number else escape(opening)
    return f'<h2><a href="#turn-{number}">{name}</a><span>{utc_time(time)}</span>{steps}</h2>'


def _blocks(blocks: Iterable[Block], report: Report) -> Iterator[str]:
    for block in blocks:
        if isinstance(block, Call):
            yield from _call(block, report)
        else:
            yield _said(block) if isinstance(block, Said) else _image(block, report)
        yield "\n"


def _said(said: Said) -> str:
    kind, text = said.kind, said.text or NO_SUMMARY
    if kind == "answer":
        return f'<div class="answer prose">{prose(text)}</div>'
    if kind == "prompt":
        return f'<div class="prompt plain">{escape(text)}</div>'
    if kind == "error":
        return f'<div class="error plain"><b>{LABELS[kind]}</b> {escape(text)}</div>'
    body = _pre(escape(text)) if kind == "context" else f'<div class="prose">{prose(text)}</div>'
    hint = escape(shortened(text[: _HINT * 8].replace("**", ""), _HINT))
    return f'<details class="{kind}"><summary><b>{LABELS[kind]}</b><span>{hint}</span></summary>{body}</details>'


def _image(image: Image, report: Report) -> str:
    if kind := media_type_of(image):  # Which also vouches that the data is nothing but base64.
        return f'<img alt="An image of the session" src="data:{kind};base64,{image.data}">'
    report.count(BAD_IMAGE)
    return f'<p class="muted">An image that cannot be shown ({escape(image.media_type)})</p>'


def _call(call: Call, report: Report) -> Iterator[str]:
    yield f'<details class="call {call.status}"><summary><b>{escape(call.name)}</b><code>{escape(call.subject)}</code>'
    yield f"<small>{_remark(call)}</small></summary>"
    if call.input:
        yield _pre(highlighted(call.input, lexer_named(call.language)), "input")
    yield from map(_diff, call.diffs)
    yield from _blocks(call.nested, report)
    if call.output:
        yield _pre(_output(call), "output")
    yield "</details>"
    yield from _blocks(call.images, report)


def _remark(call: Call) -> str:
    added, removed = call.changed
    return call.outcome or (f"<ins>+{added}</ins> <del>−{removed}</del>" if added or removed else "")


def _output(call: Call) -> str:
    """A file that was read is coloured, apart from the numbers that some tools put before its lines."""
    if not isinstance(call.action, Read) or call.status != "ok" or len(call.output) > LARGEST:
        return escape(call.output)
    lines = [found for line in safe(call.output).split("\n") if (found := _NUMBERED.match(line))]
    code = highlighted("\n".join(line[2] for line in lines), lexer_for(call.action.path)).split("\n")
    return "\n".join(
        f'<span class="c">{line[1]}</span>{text}' if line[1] else text for line, text in zip(lines, code, strict=True)
    )


def _diff(diff: Diff) -> str:
    """Each side is lexed apart, so that a string which one of them opens does not run on in the other."""
    caption = f'<p class="file">{diff.verb.capitalize()} <code>{escape(diff.path)}</code></p>'
    lines = safe("".join(f"{line}\n" for line in diff.lines)).split("\n")[:-1]
    old, new = (
        iter(
            highlighted("\n".join(x[1:] for x in lines if x[:1] not in ("@", other)), lexer_for(diff.path)).split("\n")
        )
        for other in "+-"
    )
    rows = []
    for line in lines:
        if (sign := line[:1]) == "@":
            rows.append(f'<div class="hunk">{escape(line)}</div>')
        else:
            before, after = "" if sign == "+" else next(old), "" if sign == "-" else next(new)
            tag = _ROWS.get(sign, "div")
            rows.append(f"<{tag}>{escape(sign) or ' '}{before if sign == '-' else after}</{tag}>")
    return caption + (f'<div class="diff">{"".join(rows)}</div>' if rows else "")


def _pre(code: str, name: str = "") -> str:
    return f'<pre class="{name}"><code>{code}</code></pre>'
