"""The digest that stands for old turns. It is made without a model, from what the user asked and what was done."""

from collections.abc import Iterable, Sequence

from dsh_resume.ir import OURS, Node
from dsh_resume.passes.clip import clipped
from dsh_resume.passes.fit import REQUEST_TOKENS
from dsh_resume.passes.notice import Pending
from dsh_resume.passes.sizes import tokens_in
from dsh_resume.passes.wording import counted, plan_text

_OPENING = f"{OURS} The earlier part of this session does not fit the context window. This digest stands for it."
_SHORTEST_REQUEST = 40
_LINE_TOKENS = 4


def digest_text(folded: Iterable[Node], pending: Pending, tokens: int) -> str:
    """The requests come first in worth: they get all of `tokens` that the short sections leave."""
    summary = answer = ""
    requests = []
    for node in folded:
        if node.role == "compaction":
            summary = node.text.removeprefix(_OPENING).strip()
        elif node.role == "user":
            requests.append(clipped(node.text, REQUEST_TOKENS) or "[An image]")
        elif node.role == "assistant":
            answer = node.text or answer
    share = tokens // 12
    after = [
        _section("Files changed in this session:", "\n".join(f"- {path}" for path in pending.files), share),
        clipped(plan_text(pending.plan), share) if pending.plan and pending.plan.items else "",
        _section("The last thing that the assistant said in that part:", answer, share),
    ]
    left = tokens - sum(map(tokens_in, [_OPENING, *after])) - 3 * _SHORTEST_REQUEST
    asked = sum(tokens_in(each) + _LINE_TOKENS for each in requests)
    before = _section("The summary that it began with:", summary, max(left - asked, left // 3))
    listed = "\n".join(_numbered(requests, left - tokens_in(before)))
    return "\n\n".join(filter(None, [_OPENING, before, listed and f"The user's requests, in order:\n{listed}", *after]))


def _section(heading: str, text: str, tokens: int) -> str:
    return text and f"{heading}\n{clipped(text, max(tokens, 0))}"


def _numbered(requests: Sequence[str], tokens: int) -> list[str]:
    """The longest are clipped first. If there are still too many, the first stays, and the newest."""
    sizes = [tokens_in(each) + _LINE_TOKENS for each in requests]
    cap = REQUEST_TOKENS + _LINE_TOKENS
    while cap > _SHORTEST_REQUEST and sum(min(size, cap) for size in sizes) > tokens:
        cap = max(cap * 4 // 5, _SHORTEST_REQUEST)
    resumes, spent = 1, sum(min(size, cap) for size in sizes)
    while spent > tokens and resumes < len(requests) - 1:
        spent -= min(sizes[resumes], cap)
        resumes += 1
    shown = (at for at in range(len(requests)) if at == 0 or at >= resumes)
    lines = [f"{at + 1}. {clipped(requests[at], cap - _LINE_TOKENS)}" for at in shown]
    if resumes > 1:
        lines.insert(1, f"[{counted(resumes - 1, 'request')} left out]")
    return lines
