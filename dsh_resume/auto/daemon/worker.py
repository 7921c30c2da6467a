"""A daemon of release 0.1.0 that still runs after an upgrade starts its worker under this name."""

from dsh_resume.autosave.worker import main

if __name__ == "__main__":
    main()
