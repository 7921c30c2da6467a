"""Makes `browse.svg` from made-up sessions in a throw-away home: `python docs/images/browse.py`."""

import asyncio
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1]))

import dsh_resume  # noqa: E402
from dsh_resume.tui.app import Browser  # noqa: E402
from tests.support.sessions import write_session  # noqa: E402
from tests.support.work import CcSession  # noqa: E402
from tests.tui.driving import press  # noqa: E402

OTHERS = [
    ("pi", "shop", "Add a coupon field to the checkout", 7),
    ("cc", "billing", "Why do invoices time out on Mondays?", 12),
    ("codex", "shop", "Upgrade the payment SDK", 21),
    ("cc", "docs-site", "Make the search box work without JavaScript", 3),
    ("codex", "billing", "Split the ledger migration in two", 9),
    ("pi", "gateway", "Retry webhooks with backoff", 5),
]
ANSWER = """The total is now summed in `Decimal` and rounded once, at the end. All 48 tests pass.
`receipt.py` formats each line itself, so printed receipts do not change."""


async def screenshot() -> str:
    browser = Browser()
    async with browser.run_test(size=(104, 24)) as pilot:
        await press(pilot, "tab")
        return browser.export_screenshot(simplify=True)


def offline(svg: str) -> str:
    """Without the web font, and with class names that are the same each time."""
    svg = re.sub(r"@font-face \{.*?\}\s*|<!--.*?-->\s*", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", "Menlo, DejaVu Sans Mono, Consolas, monospace")
    return re.sub(r"terminal-\d+", "t", svg)


def make_sessions(home: Path) -> None:
    """Write a conversation that went from Codex to Claude Code, and some others."""
    shop = home / "shop"
    for number, (agent, project, title, turns) in enumerate(OTHERS, 1):
        said = (title, "Done.") * turns
        write_session(home, agent, said, cwd=home / project, started=-700 * number, session_id=str(UUID(int=number)))
    said = ("Fix the rounding bug in the cart total", "Each line is rounded on its own.") * 3
    write_session(home, "codex", said, cwd=shop, started=-90, session_id="019b8d4e-7a21-7c30-9e55-3f0a6b1c2d4e")
    moved = dsh_resume.resume(adapter="cc")
    session = CcSession(SimpleNamespace(project=shop), {"session_id": moved.session_id, "path": moved.path})
    session.turn("Fix it, and keep the receipts as they are.", "48 passed", ANSWER)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        os.environ.clear()
        os.environ.update(HOME=str(home), TZ="UTC")
        time.tzset()
        (home / "shop").mkdir()
        os.chdir(home / "shop")
        make_sessions(home)
        svg = asyncio.run(screenshot())
    (HERE / "browse.svg").write_text(offline(svg), encoding="utf-8")


if __name__ == "__main__":
    main()
