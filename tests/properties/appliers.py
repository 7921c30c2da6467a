"""Applies each agent's tools to a file, without the product's help. Only generated commands are run."""

import json
import re
import subprocess
from pathlib import Path

_SYNONYMS = {"filetext": "content", "oldstr": "oldstring", "newstr": "newstring", "oldtext": "oldstring"}


def apply(name, arguments, project):
    """A tool is known by its arguments, which agents spell with underscores or capitals."""
    if name == "exec":
        name, literal = re.fullmatch(r"text\(await tools\.(\w+)\((.*)\)\);", arguments, re.DOTALL).groups()
        arguments = json.loads(literal)
    if isinstance(arguments, str):
        arguments = {"patchtext": arguments}
    given = {key.replace("_", "").lower(): value for key, value in arguments.items()}
    given = {_SYNONYMS.get(key, key): value for key, value in given.items()}
    if "newtext" in given:  # Without an old text, Cline's editor creates the file.
        given["newstring" if "oldstring" in given else "content"] = given["newtext"]
    if "commands" in given:
        (given["command"],) = given["commands"]
    named = given.get("filepath") or given.get("path")
    if "patchtext" in given:
        _, header, *body, _ = given["patchtext"].removesuffix("\n").split("\n")
        path = Path(header.partition(": ")[2])
        _put(path, _patched("" if header.startswith("*** Add") else _text(path), body))
    elif named is None:
        subprocess.run(["bash", "-c", given.get("command") or given["cmd"]], cwd=project, check=True)
    else:  # Synapse's paths start at the project.
        path = project / named.lstrip("/") if "intent" in given else project / named
        _put(path, given["content"] if "content" in given else _changed(_text(path), given))


def _changed(text, given):
    if "patch" in given:
        return _patched(text, given["patch"].removesuffix("\n").split("\n"))
    if "edits" in given:
        return _edited_at_once(text, given["edits"])
    assert given.get("replaceall") or given.get("allowmultiple") or text.count(given["oldstring"]) == 1
    return text.replace(given["oldstring"], given["newstring"])


def _text(path):
    return path.read_bytes().decode()


def _put(path, text):
    path.write_bytes(text.encode())


def _edited_at_once(text, edits):
    """pi finds every match in the original file."""
    assert all(text.count(edit["oldText"]) == 1 for edit in edits)
    for at, edit in sorted(((text.index(edit["oldText"]), edit) for edit in edits), key=lambda pair: -pair[0]):
        text = text[:at] + edit["newText"] + text[at + len(edit["oldText"]) :]
    return text


def _patched(text, body):
    """Each hunk goes to the first whole lines that match after the last hunk; without old lines, to the end."""
    lines, at, hunks = text.removesuffix("\n").split("\n") if text else [], 0, [[]]
    for line in body:
        if line.startswith("@@"):
            hunks.append([])
        else:
            hunks[-1].append(line)
    for hunk in filter(None, hunks):
        old, new = ([line[1:] for line in hunk if line[0] != sign] for sign in "+-")
        at = next(n for n in range(at, len(lines)) if lines[n : n + len(old)] == old) if old else len(lines)
        lines[at : at + len(old)] = new
        at += len(new)
    return "".join(line + "\n" for line in lines)
