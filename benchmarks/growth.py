"""Measures what 200 captures of a growing session add to the store, against the final file under `zstd -19 --long`.

Run `python -m benchmarks.growth [--no-peers] [FILE...]`. By default it takes the sessions of 2 MB or more in
../shared/corpus. git, restic and borg store the same 200 states of the first file, if they are installed.

The steps have equal line counts, and `gc` runs at the end. All snapshots stay, each with its IR. The size is that of
the whole folder `store/`, of which about 25 kB is the empty store.
"""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import zstandard

from dsh_resume.api import snapshots
from dsh_resume.cli.main import cli

CAPTURES = 200
EXPORT = ("--format", "native", "--allow-secrets", "-o")
CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"


class Tool(NamedTuple):
    """Commands that run in the session's folder and store their data in ../repo."""

    create: str
    save: str  # {} is the step
    compact: str


TOOLS = {
    "git": Tool("init -q --template=", "commit -qam {}", "gc -q --prune=now"),
    "restic": Tool("init", "backup -q --no-cache .", "prune -q --no-cache --max-unused 0"),
    "borg": Tool("init -e none", "create -C zstd,3 ::{} .", "compact"),
}


def floor(data: bytes) -> int:
    parameters = zstandard.ZstdCompressionParameters.from_level(
        19, source_size=len(data), enable_ldm=True, window_log=27
    )
    return len(zstandard.ZstdCompressor(compression_params=parameters).compress(data))


def size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def growing(data: bytes, file: Path) -> Iterator[int]:
    """Write ever more of the data to `file`, in steps of equal line count, and yield each step's number."""
    lines = data.splitlines(keepends=True)
    for step in range(1, CAPTURES + 1):
        file.write_bytes(b"".join(lines[: len(lines) * step // CAPTURES]))
        yield step


def dsh(*args: str) -> int:
    with redirect_stdout(io.StringIO()):
        try:
            cli(args)
        except SystemExit as stop:
            return int(stop.code or 0)
    return 0


def measure_dsh(source: Path, home: Path) -> tuple[int, int]:
    """Return the store's size before and after gc. It starts from no store at all, so the empty tables count too."""
    file, store = home / source.name, home / "dsh" / "store"
    environment = {"HOME": str(home), "USERPROFILE": str(home), "PATH": os.defpath}
    with patch.dict(os.environ, environment, DSH_RESUME_HOME=str(store.parent), clear=True):
        for step in growing(source.read_bytes(), file):
            if dsh("capture", "--session", str(file)):
                raise SystemExit(f"Capture {step} of {source} failed.")
        live = size(store)
        if dsh("gc") or dsh("export", snapshots(limit=1)[0].id, *EXPORT, str(home / "back")):
            raise SystemExit(f"{source} did not come back.")
    if source.read_bytes() not in [path.read_bytes() for path in (home / "back").rglob("*") if path.is_file()]:
        raise SystemExit(f"{source} came back changed.")
    return live, size(store)


def measure_peer(name: str, source: Path, home: Path) -> tuple[int, int]:
    tool, repo, work = TOOLS[name], str(home / "repo"), home / "work"
    work.mkdir()
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "GIT_DIR": repo, "GIT_WORK_TREE": str(work)}
    environment |= {"RESTIC_REPOSITORY": repo, "RESTIC_PASSWORD": "benchmark", "BORG_REPO": repo}
    (home / ".gitconfig").write_text("[user]\nname = a\nemail = a@example.org\n[gc]\nauto = 0\n")

    def run(arguments: str) -> None:
        subprocess.run([name, *arguments.split()], cwd=work, env=environment, check=True, capture_output=True)

    run(tool.create)
    for step in growing(source.read_bytes(), work / "session.jsonl"):
        if name == "git" and step == 1:
            run("add .")
        run(tool.save.format(step))
    live = size(Path(repo))
    run(tool.compact)
    return live, size(Path(repo))


def main(files: Sequence[Path] = (), *, peers: bool = True) -> None:
    files = files or sorted((path for path in CORPUS.rglob("*.jsonl") if path.stat().st_size >= 2_000_000), key=_bytes)
    if not files:
        print(f"growth: skipped, there are no recorded sessions in {CORPUS}")
        return
    print(f"{'store ÷ floor, target ≤ 2.2 and ≤ 1.4':<40}{'bytes':>10}{'floor':>9}{'live':>8}{'after gc':>10}")
    tools = [name for name in TOOLS if peers and shutil.which(name)]
    for name, source in [*(("dsh", file) for file in files), *((name, files[0]) for name in tools)]:
        with tempfile.TemporaryDirectory() as scratch:
            home = Path(scratch).resolve()
            live, packed = measure_dsh(source, home) if name == "dsh" else measure_peer(name, source, home)
        least = floor(source.read_bytes())
        label = f"{name:<7}{source.stem[-32:]}"
        print(f"{label:<40}{_bytes(source):>10}{least:>9}{live / least:>8.2f}{packed / least:>10.2f}", flush=True)


def _bytes(path: Path) -> int:
    return path.stat().st_size


if __name__ == "__main__":
    main([Path(word) for word in sys.argv[1:] if word != "--no-peers"], peers="--no-peers" not in sys.argv)
