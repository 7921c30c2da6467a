"""Works the browser through Textual's pilot, and reads its screen."""

import asyncio

from dsh_resume.tui.app import Browser


async def settle(pilot):
    """Wait until no job runs, and none has followed from the last."""
    async with asyncio.timeout(60):
        while True:
            await pilot.pause()
            if not pilot.app.busy:
                await pilot.pause()
                if not pilot.app.busy:
                    return


async def press(pilot, *keys):
    await settle(pilot)
    for key in keys:
        await pilot.press(key)
        await settle(pilot)


def screen(pilot):
    return "\n".join(strip.text.rstrip() for strip in pilot.app.screen._compositor.render_strips())


def browse(*steps, size=(80, 24)):
    """Return the screen at the start and after each step: keys with spaces between, `>text` to type, or a function."""

    async def drive():
        async with Browser().run_test(size=size, notifications=True) as pilot:
            await settle(pilot)
            screens = [screen(pilot)]
            for step in steps:
                if callable(step):
                    step()
                elif step.startswith(">"):
                    pilot.app.focused.insert_text_at_cursor(step[1:])
                    await settle(pilot)
                else:
                    await press(pilot, *step.split())
                screens.append(screen(pilot))
            return screens

    return asyncio.run(drive())
