"""Makes `browse.svg` from made-up sessions in a throw-away home: `python docs/images/browse.py`."""

import asyncio
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1]))

from dsh_resume.tui.app import Browser  # noqa: E402
from tests.tui.driving import press  # noqa: E402
from tests.tui.shop import cart_session  # noqa: E402


async def screenshot() -> str:
    browser = Browser()
    async with browser.run_test(size=(104, 25)) as pilot:
        await press(pilot, "enter", "left", "left", *["down"] * 8, "enter")
        return browser.export_screenshot(simplify=True)


def offline(svg: str) -> str:
    """Without the web font, and with class names that are the same each time."""
    svg = re.sub(r"@font-face \{.*?\}\s*|<!--.*?-->\s*", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", "Menlo, DejaVu Sans Mono, Consolas, monospace")
    return re.sub(r"terminal-\d+", "t", svg)


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, TZ="UTC")
        time.tzset()
        os.chdir(home)
        cart_session(SimpleNamespace(home=Path(home), project=Path("/home/you/shop")))
        svg = asyncio.run(screenshot())
    (HERE / "browse.svg").write_text(offline(svg), encoding="utf-8")


if __name__ == "__main__":
    main()
