"""`python -m benchmarks [NAME…]` runs the `main()` of every module here, or of those that are named."""

import argparse
import pkgutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(HERE)]) if not module.ispkg and module.name[0] != "_"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Run the benchmarks, and print ratios.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these, of: {', '.join(names())}")
    chosen = parser.parse_args().names or names()
    if unknown := [name for name in chosen if name not in names()]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(names())}")
    failed = []
    for name in chosen:
        print(f"\n== {name}", flush=True)
        # Each runs in its own process: a benchmark may clear its environment, and must not inherit another's memory.
        script = f"from benchmarks.{name} import main; main()"
        if subprocess.run([sys.executable, "-u", "-c", script], cwd=HERE.parent, check=False).returncode:
            failed.append(name)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
