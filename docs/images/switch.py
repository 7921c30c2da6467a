"""Records `switch.svg` with the real agents and the mock model, in a throw-away home: `python docs/images/switch.py`.

It needs what the conformance tests need. The screens are the agents' own, and the model's words are scripted.
"""

import sys
from html import escape
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1]))

from tests.conformance.mocks import Reply  # noqa: E402
from tests.conformance.terminal import Terminal  # noqa: E402
from tests.conformance.world import World  # noqa: E402
from tests.support.hooks import end_hooks  # noqa: E402

COLUMNS, ROWS = 100, 28
CELL, LINE, MARGIN = 8.4, 18, 14  # in pixels
SECONDS = 3.5  # for each screen
CART = "def total(lines):\n    return round(sum(lines), 2)\n"


def record(world: World) -> list[str]:
    """Return the screens of a usage limit in Claude Code, and of the same conversation in Codex."""
    world.project = world.home / "shop"
    world.project.mkdir()
    (world.bin / "dsh").symlink_to(Path(sys.executable).with_name("dsh"))
    claude, codex = world.agent("cc"), world.agent("codex", sandbox="workspace-write")
    world.dsh_json("hooks", "install", "--adapter", "cc")
    world.cleanup.callback(end_hooks, world.root / "dsh")
    screens = []

    def shoot(terminal: Terminal, *texts: str) -> None:
        terminal.wait_for(*texts)
        screens.append(terminal.picture())

    with Terminal(world, ["claude", "--allowedTools", "Write"], columns=COLUMNS, rows=ROWS) as terminal:
        fixed = [Reply(calls=[claude.write("cart.py", CART)]), Reply("The total is now rounded once, at the end.")]
        claude.ask(terminal, "Fix the rounding bug in the cart total", fixed)
        terminal.wait_for("rounded once")
        claude.ask(terminal, "Now do the same for the tax", [Reply("You have reached your usage limit.", status=429)])
        shoot(terminal, "dsh resume --in codex", claude.ready)
        terminal.submit("/exit")
        terminal.wait_for("Resume this session")
    with Terminal(world, ["PS1=~/shop $ ", "sh"], columns=COLUMNS, rows=ROWS) as terminal:
        terminal.wait_for("~/shop $")
        terminal.press("dsh resume --in codex")
        shoot(terminal, "$ dsh resume --in codex")
        terminal.press("Enter")
        shoot(terminal, "rounded once", codex.ready)
        request = codex.ask(terminal, "Go on", [Reply("cart.py rounds once already, so I will do the tax next.")])
        shoot(terminal, "the tax next", codex.ready)
    if request.problems or not request.mentions("rounded once"):
        sys.exit(f"Codex did not send the conversation: {request.problems}")
    return [screen.replace(str(world.home), "~") for screen in screens]


def drawn(screen: str) -> str:
    """Return a screen as SVG, with each run of one style at its own column."""
    console, shapes = Console(), []
    for row, line in enumerate(Text.from_ansi(screen).split()):
        column = 0
        for text, style, _ in line.render(console):
            x, y, width = column * CELL, row * LINE, cell_len(text) * CELL
            column += cell_len(text)
            if style and style.bgcolor and not style.bgcolor.is_default:
                fill = style.bgcolor.get_truecolor(MONOKAI).hex
                shapes.append(f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{LINE}" fill="{fill}"/>')
            if text.strip():
                look = f' fill="{style.color.get_truecolor(MONOKAI).hex}"' if style and style.color else ""
                look += ' font-weight="bold"' if style and style.bold else ""
                look += ' opacity=".6"' if style and style.dim else ""
                shapes.append(f'<text x="{x:.0f}" y="{y + 14}" textLength="{width:.0f}"{look}>{escape(text)}</text>')
    return "\n".join(shapes)


def animation(screens: list[str]) -> str:
    """Return an SVG that shows the screens in turn. A viewer without animation shows the first."""
    width, height = COLUMNS * CELL + 2 * MARGIN, ROWS * LINE + 2 * MARGIN
    frames = "\n".join(
        f'<g style="animation-delay:{number * SECONDS}s" opacity="{int(number == 0)}">\n{drawn(screen)}\n</g>'
        for number, screen in enumerate(screens)
    )
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="{-MARGIN} {-MARGIN} {width:.0f} {height}" width="{width:.0f}" \
fill="{MONOKAI.foreground_color.hex}" xml:space="preserve">
<style>
text {{ font-size: 14px; font-family: Menlo, "DejaVu Sans Mono", Consolas, monospace; white-space: pre }}
g {{ animation: show {len(screens) * SECONDS}s step-end infinite }}
@keyframes show {{ 0% {{ opacity: 1 }} {100 / len(screens):g}%, 100% {{ opacity: 0 }} }}
</style>
<rect x="{-MARGIN}" y="{-MARGIN}" width="100%" height="100%" rx="8" fill="{MONOKAI.background_color.hex}"/>
{frames}
</svg>
"""


if __name__ == "__main__":
    with World() as scratch:
        (HERE / "switch.svg").write_text(animation(record(scratch)), encoding="utf-8")
