"""Applies each agent's tools to a file, without the product's help. Only generated commands are run."""

import json
import re
import subprocess
from pathlib import Path


def apply(name, arguments, project):
    if name == "exec":
        name, literal = re.fullmatch(r"text\(await tools\.(\w+)\((.*)\)\);", arguments, re.DOTALL).groups()
        arguments = json.loads(literal)
    if name in ("Bash", "bash", "execute", "exec_command"):
        subprocess.run(["bash", "-c", arguments.get("command") or arguments["cmd"]], cwd=project, check=True)
        return
    if name == "apply_patch":
        _, header, *body, _ = arguments.removesuffix("\n").split("\n")
        path = Path(header.partition(": ")[2])
        _put(path, _patched("" if header.startswith("*** Add") else _text(path), body))
        return
    named = arguments.get("file_path") or arguments["path"]
    path = project / named.lstrip("/") if name in ("write_file", "edit_file", "patch") else Path(named)
    if name in ("Write", "write", "write_file"):
        _put(path, arguments["content"])
    elif name == "patch":
        _put(path, _patched(_text(path), arguments["patch"].removesuffix("\n").split("\n")))
    elif name == "edit":
        _put(path, _edited_at_once(_text(path), arguments["edits"]))
    else:
        assert name in ("Edit", "edit_file")
        assert arguments.get("replace_all") or _text(path).count(arguments["old_string"]) == 1
        _put(path, _text(path).replace(arguments["old_string"], arguments["new_string"]))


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
