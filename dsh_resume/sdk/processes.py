"""For an agent that does not tell which sessions it has open."""


def is_running(program: str) -> bool:
    """Whether any process has this name."""
    import psutil  # Slow to import, and most commands never ask.

    return any(process.info["name"] in (program, f"{program}.exe") for process in psutil.process_iter(["name"]))
