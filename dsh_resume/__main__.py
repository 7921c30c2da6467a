"""The `dsh` command."""


def main() -> None:
    import gc

    # Loading modules and reading sessions make many objects and hardly a cycle, so the default looks far too often.
    gc.set_threshold(200_000)
    from dsh_resume.cli.main import run

    try:
        run()
    finally:
        gc.freeze()  # Or the interpreter would search them all once more on its way out.


if __name__ == "__main__":
    main()
