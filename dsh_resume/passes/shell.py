"""Shell commands that do what an action did, for an agent that has no tool for it. They are never run."""

import posixpath
from shlex import join, quote

from dsh_resume.ir import Action, Delete, Edit, ListFiles, Move, Read, Run, Search, Write
from dsh_resume.sdk.edits import new_lines, old_lines, replacements_of


def shell_equivalent(action: Action) -> Run | None:
    """`None` if no command says it."""
    command = _command(action)
    return None if command is None else Run(command)


def _command(action: Action) -> str | None:
    match action:
        case Run(command=command, cwd=str(cwd)):
            return f"cd {quote(cwd)} && {command}"
        case Read(image=False):
            return _read(action)
        case Write(path=path, content=content):
            return f"mkdir -p {quote(posixpath.dirname(path) or '.')} && {_put(content, '>', path)}"
        case Edit():
            return _edit(action)
        case Delete(path=path):
            return join(["rm", path])
        case Move(path=path, to=to):
            return f"mkdir -p {quote(posixpath.dirname(to) or '.')} && {join(['mv', path, to])}"
        case Search():
            return _search(action)
        case ListFiles(path=path, glob=glob):
            return join([*(["rg", "--files", "-g", glob] if glob else ["ls", "-A"]), *([path] if path else [])])
    return None


def _read(read: Read) -> str:
    if not read.first and not read.limit:
        return join(["cat", read.path])
    first = read.first or 1
    return join(["sed", "-n", f"{first},{first + read.limit - 1 if read.limit else '$'}p", read.path])


def _search(search: Search) -> str:
    words = ["rg", {"lines": "-n", "files": "-l", "count": "-c"}[search.output]]
    words += ["-i"] * search.ignore_case + ["-F"] * search.literal
    words += ["-C", str(search.context)] if search.context else []
    words += ["-g", search.glob] if search.glob else []
    words += ["-e"] * search.pattern.startswith("-")
    return join([*words, search.pattern, *([search.path] if search.path else [])])


def _edit(edit: Edit) -> str | None:
    if replacements := replacements_of(edit):
        lines = ["from pathlib import Path", f"path = Path({edit.path!r})", "text = path.read_bytes().decode()"]
        lines += (f"text = text.replace({r.old!r}, {r.new!r}{'' if r.everywhere else ', 1'})" for r in replacements)
        return "python3 - " + _here_document("\n".join([*lines, "path.write_bytes(text.encode())\n"]))
    if edit.hunks and not any(old_lines(hunk) or hunk.start for hunk in edit.hunks):
        return _put("".join(f"{line}\n" for hunk in edit.hunks for line in new_lines(hunk)), ">>", edit.path)
    return None


def _put(content: str, redirection: str, path: str) -> str:
    if content.endswith("\n"):
        return f"cat {redirection} {quote(path)} {_here_document(content)}"
    return f"printf %s {quote(content)} {redirection} {quote(path)}"


def _here_document(text: str) -> str:
    lines, end = set(text.split("\n")), "EOF"
    while end in lines:
        end += "_"
    return f"<<'{end}'\n{text}{end}"
