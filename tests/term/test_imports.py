"""`term` is cheap to import, since every command's `--help` loads it."""

import pkgutil
import subprocess
import sys

import dsh_resume.term


def test_it_loads_neither_the_ir_nor_a_library():
    modules = [module.name for module in pkgutil.iter_modules(dsh_resume.term.__path__, "dsh_resume.term.")]
    script = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "dsh_resume.term.notes" in loaded
    assert not loaded & {"dsh_resume.ir", "msgspec", "rich"}
