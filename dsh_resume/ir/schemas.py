"""Generates the JSON Schemas of the IR. `python -m dsh_resume.ir.schemas schemas` writes them to that folder."""

import json
import sys
from pathlib import Path
from typing import Any, Literal

import msgspec

from dsh_resume.ir.node import Image, Node, Text, Time
from dsh_resume.ir.session import Document, Environment
from dsh_resume.ir.workspace import Workspace


class BaseMessage(msgspec.Struct):
    """A message of the base IR layer."""

    role: Literal["user", "assistant"]
    parts: tuple[Text | Image, ...] = ()
    time: Time | None = None


class BaseDocument(msgspec.Struct):
    """A document with the base IR layer alone, which is a valid session."""

    version: int
    messages: list[BaseMessage]
    title: str = ""


_TYPES = {
    "session": Document,
    "base": BaseDocument,
    "extension": Node,
    "environment": Environment,
    "workspace": Workspace,
}


def schemas() -> dict[str, dict[str, Any]]:
    """Return each schema by its file name."""
    return {f"{name}.schema.json": _schema(kind) for name, kind in _TYPES.items()}


def _schema(kind: type) -> dict[str, Any]:
    schema = msgspec.json.schema(kind)
    definitions = schema["$defs"]
    if "Node" in definitions:
        del definitions["Node"]["properties"]["native"]
    # Defaults are left out: the encoder omits them, and msgspec releases differ in how they spell them.
    for definition in definitions.values():
        for field in definition["properties"].values():
            field.pop("default", None)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


if __name__ == "__main__":
    for file_name, content in schemas().items():
        Path(sys.argv[1], file_name).write_text(json.dumps(content, indent=2, sort_keys=True) + "\n", encoding="utf-8")
