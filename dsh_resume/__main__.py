"""Starts the `dsh` command. A hook is run without loading the rest of the command line."""


def main() -> None:
    import sys

    if sys.argv[1:2] == ["hook"]:  # An agent is waiting, and the command line takes long to load.
        from dsh_resume.autosave import hook_entry

        if hook_entry.is_hook_call(sys.argv[2:]):
            return hook_entry.run(sys.argv[2], sys.argv[3:])
    elif sys.argv[1:2] == ["start-hook"] and sys.argv[2:]:
        from dsh_resume.autosave import hook_entry

        return hook_entry.run_at_start(sys.argv[2], sys.argv[3:])
    elif sys.argv[1:2] == ["limit-hook"] and sys.argv[2:]:
        from dsh_resume.autosave import hook_entry

        return hook_entry.run_after_failure(sys.argv[2], sys.argv[3:])

    import gc

    # Loading modules and reading sessions make many objects and few cycles, so the default collects far too often.
    gc.set_threshold(200_000)
    try:
        from dsh_resume.cli.main import run

        run()
    except KeyboardInterrupt:  # Click does the same, but only once it is loaded.
        sys.exit("\nAborted!")
    finally:
        gc.freeze()  # Otherwise the interpreter would scan every object once more as it exits.


if __name__ == "__main__":
    main()
