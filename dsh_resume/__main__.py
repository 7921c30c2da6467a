"""The `dsh` command."""


def main() -> None:
    from dsh_resume.cli.main import run

    run()


if __name__ == "__main__":
    main()
