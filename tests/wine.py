"""Runs the quickstart and the offline tests on Windows CPython under Wine, from the wheel. See docs/systems.md.

`python tests/run.py --wine` starts this. It needs Debian's `wine64` and `binutils`, and `micromamba`.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.run import PARALLEL, SELECTION

ROOT = Path(__file__).resolve().parent.parent
FOLDER = Path(os.environ.get("DSH_RESUME_TEST_WINE") or ROOT / ".venv/wine")
PYTHON, PREFIX = FOLDER / "winpy", FOLDER / "prefix"
WINE, SERVER = Path("/usr/lib/wine/wine64"), Path("/usr/lib/wine/wineserver64")
FOR_TESTS = ("pytest", "pytest-rerunfailures", "pytest-timeout", "pytest-xdist", "hypothesis", "jsonschema")

# Wine hands its whole environment to the programs that it runs, so it gets none of the user's.
ENV = {
    "HOME": str(FOLDER),
    "LANG": "C.UTF-8",
    "WINEPREFIX": str(PREFIX),
    "WINEDEBUG": "-all",
    "WINEPATH": r"C:\py;C:\py\Library\bin",
    # With the mount manager, each `stat` asks another process for the volume's number, and takes five times as long.
    "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe,mountmgr.sys=",
}

# Wine 8 lacks the calls by which psutil learns a process's program, and the command line of one that starts or ends.
PSUTIL_PATCH = """
def _command_line(pid, use_peb, read=cext.proc_cmdline):
    try:
        return read(pid, use_peb=True)
    except OSError:
        raise NoSuchProcess(pid) from None

cext.proc_cmdline = _command_line
cext.proc_exe = lambda pid: (_command_line(pid, True) or [""])[0]
"""


def run(*command, **options):
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, **options)


def install_python():
    shutil.rmtree(PYTHON, ignore_errors=True)
    run("micromamba", "create", "-qy", "-p", PYTHON, "--platform", "win-64", "-c", "conda-forge", "python=3.12")


def patch_python():
    (PYTHON / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # With it, `platform.uname` crashes Wine 8.
    (PYTHON / "Lib/site-packages/wine.pth").write_text("import _winapi; del _winapi.CopyFile2\n")  # Wine 8 lacks it.
    # Wine 8 lacks the library from which modules in Rust get random bytes.
    exports = FOLDER / "bcryptprimitives.def"
    exports.write_text("LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    run("ld", "-m", "i386pep", "--dll", "-e", "0", "-o", PYTHON / "bcryptprimitives.dll", exports)


def install_wheel():
    uv, dist = (sys.executable, "-m", "uv", "-q"), FOLDER / "dist"
    run(sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check", "uv")
    shutil.rmtree(dist, ignore_errors=True)
    run(*uv, "build", "--wheel", "-o", dist, ROOT)
    target = ("--python-platform", "windows", "--python-version", "3.12", "--target", PYTHON / "Lib/site-packages")
    packages = (*dist.glob("*.whl"), *FOR_TESTS)
    run(*uv, "pip", "install", *target, "--only-binary", ":all:", "--reinstall-package", "dsh-resume", *packages)


def patch_psutil():
    file = PYTHON / "Lib/site-packages/psutil/_pswindows.py"
    text = file.read_text().removesuffix(PSUTIL_PATCH)
    file.unlink()  # It may be a hard link into uv's cache.
    file.write_text(text + PSUTIL_PATCH)


def create_prefix():
    run(WINE, "wineboot", "-i", env=ENV, stderr=subprocess.DEVNULL)
    run(WINE, "winecfg", "-v", "win10", env=ENV)
    run(SERVER, "-w", env=ENV)
    (PREFIX / "drive_c/py").symlink_to(PYTHON)


def copy_tests():
    """Return a copy of the checkout without the packages, so that only the wheel's can be imported."""
    copy = PREFIX / "drive_c/checkout"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(ROOT, copy, ignore=lambda folder, names: _not_copied(Path(folder), names))
    return copy


def _not_copied(folder, names):
    packages = ("dsh_resume", "adapters") if folder == ROOT else ()
    return [name for name in names if name in packages or (folder == ROOT and name.startswith("."))]


def on_windows(*arguments, cwd, env=ENV):
    """Run Windows's Python, and return its exit code. Its output is piped, since it cannot use a terminal of Linux."""
    command = [WINE, r"C:\py\python.exe", *arguments]
    # `cat` is not waited for: a daemon that a failed test left behind would hold the pipe open.
    output = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    with output.stdin as pipe:
        return subprocess.call(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)


def cross(checkout):
    """Have Linux write a store and a remote that Windows opens, and the reverse."""
    folder, crossing = checkout / "crossing", ("-m", "tests.system.crossing")
    return (
        subprocess.call([sys.executable, *crossing, folder, "write"], cwd=ROOT)
        or on_windows(*crossing, folder.name, "open", "write", cwd=checkout)
        or subprocess.call([sys.executable, *crossing, folder, "open"], cwd=ROOT)
    )


def main(arguments):
    if not (WINE.exists() and shutil.which("ld") and shutil.which("micromamba")):
        return "This needs micromamba on PATH, and `apt-get install wine wine64 binutils`."
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not (PYTHON / "conda-meta/history").exists():
        install_python()
    patch_python()
    install_wheel()
    patch_psutil()
    if not (PREFIX / "drive_c/py").exists():
        create_prefix()
    checkout = copy_tests()
    run(SERVER, "-p", env=ENV, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)  # Or each program starts it anew.
    try:
        run(WINE, "wineboot", env=ENV, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        selection = (*PARALLEL, *SELECTION, *(arguments or ("tests", "--pyargs", "dsh_resume.contract")))
        # One test can see another's stand-in for an agent, so it gets a second run.
        tests = ("-m", "pytest", "-q", "--timeout=900", "--reruns=1", *selection)
        return (
            on_windows("examples/quickstart.py", cwd=checkout)
            or cross(checkout)
            or on_windows(*tests, cwd=checkout, env=ENV | {"PYTHONUTF8": "1"})  # The tests' own files name no encoding.
        )
    finally:
        subprocess.call([SERVER, "-k"], env=ENV)  # It ends only the programs of this prefix.


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
