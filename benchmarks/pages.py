"""Measures the memory and time of a page of a 500 MB session, beside those of its IR document.

The session is generated. Each format is exported once, without the search for secrets.
"""

from benchmarks.support.measure import DSH, judge, scratch_home
from benchmarks.support.sessions import MB, Session


def main() -> None:
    with scratch_home() as home:
        path = Session(home).grow(500 * MB).path
        home.run(DSH, "capture", "--adapter", "cc", "--session", path)
        path.unlink()
        costs = {}
        for kind in ("ir", "markdown", "html"):
            out = path.with_suffix(f".{kind}")
            costs[kind] = cost = home.run(DSH, "export", "latest", "--format", kind, "--allow-secrets", "-o", out)
            judge(f"{kind}, {out.stat().st_size // MB} MB", cost.memory, 400, "MiB")
            print(f"  time ÷ that of ir: {cost.cpu / costs['ir'].cpu:.1f} ({cost.cpu:.0f} s)")
            out.unlink()
