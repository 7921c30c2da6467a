"""`dsh hook AGENT`: takes the event and returns. The agent waits for this, so it imports next to nothing."""

import os

from dsh_resume.system.detach import detach, read_stdin

_INPUT_SECONDS = 1


def is_hook_call(arguments: list[str]) -> bool:
    """Otherwise a person typed it, and the command line explains."""
    return bool(arguments) and not arguments[0].startswith("-") and not os.isatty(0)


def run(adapter: str, variables: list[str]) -> None:
    _set(variables)
    try:
        payload = read_stdin(_INPUT_SECONDS)
        detached = detach()
    except OSError as error:
        from dsh_resume.ops.autosave_log import hook_log

        hook_log(adapter).error(error)
        return
    if detached:
        from dsh_resume.autosave.hook import handle

        handle(adapter, payload)


def run_at_start(adapter: str, variables: list[str]) -> None:
    """The one hook that does not detach: the agent gives its model what this prints."""
    _set(variables)
    from dsh_resume.autosave.start_hook import brief

    brief(adapter, read_stdin(_INPUT_SECONDS))


def _set(variables: list[str]) -> None:
    """`variables` are NAME=VALUE: they choose the folders of the install, whatever the agent's environment says."""
    for name, _, value in (variable.partition("=") for variable in variables):
        if name:
            os.environ[name] = value
