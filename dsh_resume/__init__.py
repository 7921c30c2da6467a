"""Version control for coding-agent conversations.

    import dsh_resume as dsh

    snapshot = dsh.capture(adapter="cc")
    session = dsh.restore(snapshot.id, adapter="codex")
    print(session.resume_command, [note.message for note in session.notes])

The public names are those of `dsh_resume.api`. It is imported on first use, because every command loads this module.
"""

__version__ = "0.2.0"

TYPE_CHECKING = False  # Importing `typing` would cost more than all the rest of this module.

if TYPE_CHECKING:
    from dsh_resume.api import *  # noqa: F403
else:

    def __getattr__(name):
        from importlib import import_module
        from importlib.util import find_spec

        if name == "__all__" or not (name.startswith("_") or find_spec(f"{__name__}.{name}")):
            api = import_module("dsh_resume.api")
            if name == "__all__" or name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__getattr__("__all__"), "__version__"]
