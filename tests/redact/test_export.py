"""No export gives a secret away, wherever it lies."""

import html
import io
import json
import re
import subprocess
import zipfile
from pathlib import Path

import pytest
import zstandard

from dsh_resume.ops.packages import ScanInput
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.secret_scan import SecretPolicy, SecretsFound, scan_bytes, scan_snapshots
from dsh_resume.redact.scan import PLACEHOLDER
from dsh_resume.store.model import LAYERS
from tests.support.made_up import made_up
from tests.support.windows import slashed
from tests.support.work import CcSession, kinds

FORMATS = ("bundle", "native", "ir", "markdown", "html")
TOKEN = made_up()["GitHub classic"]
SIGNATURE = "c2lnbmVkIGJ5IHRoZSBwcm92aWRlcg=="


def git(*args):
    command = ["git", "-c", "user.name=Dev", "-c", "user.email=dev@example.invalid", *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def committed(_session, text):
    Path("committed.txt").write_text(text)
    git("add", "committed.txt")
    git("commit", "-m", "Oops", "committed.txt")


def staged(_session, text):
    Path("staged.txt").write_text(text)
    git("add", "staged.txt")
    Path("staged.txt").write_text("clean again")


def side_file(session, text):
    (folder := session.path.with_suffix("") / "tool-results").mkdir(parents=True)
    (folder / "output.txt").write_text(text)


PLACES = {
    "prompt": lambda session, text: session.turn(text),
    "answer": lambda session, text: session.turn("Go", answer=text),
    "thinking": lambda session, text: session.assistant({"type": "thinking", "thinking": text, "signature": SIGNATURE}),
    "arguments": lambda session, text: session.call("Write", {"file_path": "/a", "content": text}),
    "result": lambda session, text: session.turn("Go", output=text),
    "title": lambda session, text: session.record("custom-title", customTitle=text),
    "unknown record": lambda session, text: session.record("novelty", payload=text),
    "side file": side_file,
    "commit": committed,
    "staged": staged,
    "file": lambda _session, text: Path("notes.txt").write_text(f"before\n{text}\nafter\n"),
    "binary file": lambda _session, text: Path("data.bin").write_bytes(b"\0\xff" + text.encode()),
}


@pytest.fixture
def session(dsh):
    git("init", "-b", "main")
    git("commit", "--allow-empty", "-m", "Start")
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    session = CcSession(dsh)
    session.turn("Fix the parser")
    return session


def captured(dsh):
    return dsh.json("capture", "--with-workspace")["id"]


def written(path):
    """Return all the bytes of a file or folder, decompressed, as text."""
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    data = b"".join(file.read_bytes() for file in files)
    if data.startswith(b"<!doctype html>"):  # As a reader sees it: markup and escapes must not hide a secret here.
        return html.unescape(re.sub("<[^>]*>", "", data.decode())) + data.decode()
    if data.startswith(b"# "):
        return re.sub(r"\\(\W|_)", r"\1", data.decode()) + data.decode()
    for frame in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
        data += zstandard.ZstdDecompressor().decompressobj().decompress(data[frame.start() :])
    return data.decode(errors="replace")


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_anywhere_stops_a_bundle_and_is_not_shown(dsh, session, place):
    PLACES[place](session, f"It is\n{TOKEN.text}")
    message = dsh("export", captured(dsh), "-o", out := dsh.home / "out").refusal()
    assert "github-token: snapshot " in message
    assert TOKEN.core not in message
    assert not out.exists()


@pytest.mark.parametrize("kind", FORMATS)
def test_no_kind_of_secret_in_any_place_is_left(dsh, session, kind):
    cores = {}
    for seed, (place, put) in enumerate(PLACES.items()):
        secrets = made_up(seed)
        put(session, "\n".join(secret.text for secret in secrets.values()))
        cores |= {(place, name): secret.core for name, secret in secrets.items()}
    export = ("export", captured(dsh), "--format", kind, "-o")
    assert dsh.json(*export, dsh.home / "no", code=1)["error"]["kind"] == "secrets"

    dsh.json(*export, dsh.home / "open", "--allow-secrets")
    dsh.json(*export, dsh.home / "safe", "--redact")

    exposed, safe = written(dsh.home / "open"), written(dsh.home / "safe")
    places = {place for (place, _), core in cores.items() if core in exposed}
    assert places >= set(PLACES if kind == "bundle" else ("prompt", "answer", "thinking", "arguments", "result"))
    assert [where for where, core in cores.items() if core in safe] == []
    assert "Fix the parser" in safe
    assert SIGNATURE not in safe


@pytest.mark.parametrize("kind", ["ir", "markdown", "html"])
def test_only_what_is_written_can_stop_an_export(dsh, session, kind):
    for place in ("file", "side file"):
        PLACES[place](session, TOKEN.text)
    session.turn("Go", output=f"Full output saved to: {session.path.with_suffix('')}/tool-results/output.txt")
    assert dsh("export", captured(dsh), "--format", kind, "-o", out := dsh.home / "out").code == 0
    assert TOKEN.core not in written(out)


@pytest.mark.parametrize("kind", ["markdown", "html"])
def test_a_page_is_masked_in_its_heading_too(dsh, session, kind):
    PLACES["title"](session, TOKEN.text)
    export = ("export", captured(dsh), "--format", kind, "-o", out := dsh.home / "out")
    assert "github-token" in dsh(*export).refusal()
    dsh.json(*export, "--redact", "--mask-home")
    assert "/home/user/my project" in written(out)
    assert [text for text in (TOKEN.core[:8], str(dsh.home)) if text in written(out)] == []


def test_a_redacted_bundle_restores_elsewhere_with_its_files(dsh, session, monkeypatch):
    password = made_up()["password in .env"]
    session.turn(f"Log in with {password.text.partition('=')[2]}")
    for place in ("commit", "file", "binary file"):
        PLACES[place](session, password.text)
    original = captured(dsh)
    done = dsh.json("export", original, "--redact", "-o", bundle := dsh.home / "out")
    assert {"workspace-commits-dropped", "workspace-unredactable"} <= set(kinds(done))
    assert dsh.json("inspect", "latest")["id"] == original
    assert dsh.json("export", original, "--redact", "-o", dsh.home / "again")["snapshots"] == done["snapshots"]
    assert original not in written(bundle)

    monkeypatch.setenv("DSH_RESUME_HOME", str(dsh.home / "other"))
    (imported,) = dsh.json("import", bundle)
    restored = dsh.json("restore", imported["id"], "--workspace", built := dsh.home / "built")

    (placeholder,) = PLACEHOLDER.findall((built / "notes.txt").read_text())
    assert (built / "notes.txt").read_text() == f"before\nDB_PASSWORD={placeholder}\nafter\n"
    assert f"Log in with {placeholder}" in Path(restored["path"]).read_text()
    assert {file.name for file in built.iterdir()} == {".git", "notes.txt"}
    assert dsh("verify").code == 0


def test_clean_commits_stay_and_the_copy_outlives_its_original(dsh, session):
    committed(session, "harmless")
    session.turn(TOKEN.text)
    (copy,) = dsh.json("export", captured(dsh), "--redact", "-o", dsh.home / "out")["snapshots"]
    dsh.json("forget", "--session", session.id, "--yes")
    dsh.json("restore", copy, "--workspace", dsh.home / "built")
    assert (dsh.home / "built" / "committed.txt").read_text() == "harmless"


@pytest.mark.parametrize("agent", ["cc", "codex", "pi"])
def test_a_redacted_native_file_is_a_session_of_its_agent(dsh, agent):
    dsh.session(agent, f"Use {TOKEN.text}", "I will.")
    (file,) = dsh.json("export", captured(dsh), "--format", "native", "--redact", "-o", dsh.home / "out")["files"]
    again = dsh.json("capture", "--session", file)
    assert again["adapter"] == agent
    assert "Use [REDACTED-github-token-" in dsh("inspect", again["id"], "--transcript").out


def test_masked_copies_leave_latest_to_the_original(dsh):
    """Each masked folder is a new project folder in the store, which ranks below all others."""
    dsh.session("cc")
    original = captured(dsh)
    for number, flags in enumerate([("--mask-home",), ("--secret-pattern", "project"), ("--secret-pattern", "my")]):
        dsh.json("export", "latest", "--redact", *flags, "-o", dsh.home / f"out{number}")
    assert dsh.json("inspect", "latest")["id"] == original


def test_a_title_that_ends_within_a_secret_loses_its_last_word(dsh):
    dsh.session("cc", f"{'Please do. ' * 4}Use {TOKEN.text} now", "I will.")
    assert dsh.json("capture")["title"].endswith(f"{TOKEN.core[:27]}…")
    dsh.json("export", "latest", "--redact", "-o", out := dsh.home / "out")
    assert TOKEN.core[:8] not in written(out)


def test_a_zip_file_is_scanned(dsh, session):
    with zipfile.ZipFile("keys.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("keys.txt", f"{TOKEN.text}\n" * 9)
    Path("broken.zip").write_bytes(Path("keys.zip").read_bytes()[:40])
    export = ("export", captured(dsh), "-o")
    assert "keys.zip" in dsh(*export, dsh.home / "no").refusal()
    assert "workspace-unredactable" in kinds(dsh.json(*export, dsh.home / "bundle", "--redact"))
    assert "workspace-unredactable" not in kinds(dsh.json(*export, dsh.home / "ir", "--redact", "--format", "ir"))


def test_the_credentials_of_the_git_remote_are_never_saved(dsh, session):
    git("remote", "add", "origin", (url := made_up()["git URL"]).text)
    dsh.json("export", captured(dsh), "-o", out := dsh.home / "out")
    assert "git.example.com/team/shop" in written(out)
    assert url.core not in written(out)


def test_a_redacted_snapshot_has_no_origin(dsh):
    dsh.session("cc", f"Use {TOKEN.text}", "I will.")
    moved = dsh.json("switch", "pi")
    key = dsh.json("capture", "--session", moved["path"])["id"]
    assert len(dsh.json("export", key, "--redact", "-o", dsh.home / "out")["snapshots"]) == 1
    assert moved["snapshot"] not in written(dsh.home / "out")


@pytest.mark.parametrize("configured", [False, True])
def test_a_users_patterns_and_masks_apply(dsh, configured):
    dsh.session("cc", f"Tell ann@example.org about\nFALCON-7 in {dsh.project}", "I will.")
    export = ("export", captured(dsh), "--format", "ir", "-o", out := dsh.home / "out")
    pattern, masks = ("--secret-pattern", r"\bFALCON-\d"), ("--mask-home", "--mask-emails")
    if configured:
        dsh.configure(f"redaction: {{patterns: ['{pattern[1]}'], mask_home: true, mask_emails: true}}")
        pattern = masks = ()
    assert "own-pattern" in dsh(*export, *pattern).refusal()
    dsh.json(*export, "--redact", *pattern, *masks)
    assert str(dsh.home) not in out.read_text()
    prompt = json.loads(out.read_text())["messages"][0]["parts"][0]["text"]
    assert PLACEHOLDER.sub("#", slashed(prompt)) == "Tell # about\n# in /home/user/my project"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--redact", "--allow-secrets"), "contradict"),
        (("--mask-home",), "Add --redact"),
        (("--secret-pattern", "a("), "not a regular expression"),
    ],
)
def test_contradictory_flags_are_refused(dsh, flags, cause):
    dsh.session("cc")
    assert cause in dsh("export", captured(dsh), "-o", dsh.home / "out", *flags).refusal()


def test_a_handoff_note_and_a_files_name_are_scanned_and_redacted(dsh):
    session = dsh.session("cc")
    handoff = [(f"{TOKEN.text}.json", lambda: io.BytesIO(json.dumps({"next": f"Use\n{TOKEN.text}"}).encode()))]
    details = {"title": "", "cwd": None, "updated": None, "observed": b"", "layers": {"handoff": handoff}}
    with Runtime() as runtime:
        store = runtime.store
        snapshot, _ = store.save("cc", session.id, [("main", lambda: session.path.open("rb"))], **details)
        with pytest.raises(SecretsFound, match=r"handoff ….json, line 1"):
            scan_snapshots(runtime, [snapshot], SecretPolicy())
        (copy,), _ = scan_snapshots(runtime, [snapshot], SecretPolicy(redact=True))
        assert scan_snapshots(runtime, [copy], SecretPolicy()).snapshots == [copy]
        files = {
            name: b"".join(store.chunks(copy.id, name, layer))
            for layer in LAYERS
            for name, *_ in store.files(copy.id, layer)
        }
    assert TOKEN.core not in str(files)
    assert PLACEHOLDER.search(json.loads(list(files.values())[-1])["next"])


def test_bytes_outside_a_snapshot_are_scanned(dsh):
    inputs = [ScanInput("the new turn", [b"one\n", made_up()["git URL"].text.encode()])]
    with Runtime() as runtime:
        scan_bytes(runtime, inputs, SecretPolicy(allow_secrets=True))
        with pytest.raises(SecretsFound, match="url-token: the new turn, line 2"):
            scan_bytes(runtime, inputs, SecretPolicy())
