"""Runs `dsh hook`, `start-hook` and `limit-hook`. The agent waits for them, so this imports next to nothing."""

import os

from dsh_resume.system.detach import call_detached, read_stdin

_INPUT_SECONDS = 1


def is_hook_call(arguments: list[str]) -> bool:
    """Return whether an agent ran the command. If a person typed it, the command line explains it instead."""
    return bool(arguments) and not arguments[0].startswith("-") and not os.isatty(0)


def run(adapter: str, variables: list[str]) -> None:
    """Read the agent's event and return at once, leaving the work to a detached process."""
    _set_variables(variables)
    try:
        call_detached("dsh_resume.autosave.hook:handle_event", adapter, data=read_stdin(_INPUT_SECONDS))
    except OSError as error:
        from dsh_resume.ops.autosave_log import hook_log

        hook_log(adapter).error(error)


def run_at_start(adapter: str, variables: list[str]) -> None:
    """Run the start hook. It does not detach, since the agent gives its model what it prints."""
    _set_variables(variables)
    from dsh_resume.autosave.start_hook import print_briefing

    print_briefing(adapter, read_stdin(_INPUT_SECONDS))


def run_after_failure(adapter: str, variables: list[str]) -> None:
    """Run the hook for a failed turn. It does not detach, since the agent shows its user what it prints."""
    _set_variables(variables)
    from dsh_resume.autosave.limit_hook import print_offer

    print_offer(adapter, read_stdin(_INPUT_SECONDS))


def _set_variables(variables: list[str]) -> None:
    """Set each NAME=VALUE. They choose the folders of the install, whatever the agent's environment says."""
    for variable in variables:
        name, _, value = variable.partition("=")
        if name:
            os.environ[name] = value
