"""Tells `dsh doctor` how Cline ends a turn, and which sessions it would overwrite or not find."""

import json
from collections.abc import Iterator
from pathlib import Path

from dsh_cline.files import MESSAGES, manifest_of
from dsh_resume.ir import Branch, Session
from dsh_resume.sdk import Source
from dsh_resume.sdk.health import Ending, Finding, Health


class ClineHealth(Health):
    """Diagnoses Cline's sessions."""

    programs = ("cline", ".cline")

    def ending(self, source: Source, session: Session, guess: Ending) -> Ending:
        return "closed" if guess == "open" and manifest_of(source.path).status == "cancelled" else guess

    def faults(self, source: Source, branch: Branch) -> Iterator[Finding]:
        path = source.path
        try:
            json.loads(path.read_text("utf-8", "replace"))
        except (ValueError, RecursionError):
            message = "The file is not valid JSON: Cline opens the session empty, and overwrites the file."
            yield Finding("document-invalid", "problem", message)
        if path.name == path.parent.name + MESSAGES:
            named = manifest_of(path).messages_path
            if not named or Path(named).resolve() != path.resolve():
                message = "The manifest is missing, damaged or names another file: Cline does not find the messages."
                yield Finding("manifest-wrong", "problem", message)
