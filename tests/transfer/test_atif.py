"""ATIF out and in, judged by Harbor's own validator, and `export -o -`."""

import json
import os
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import pytest

from dsh_resume.contract.samples import IMAGE
from tests.adapters.cursor.test_cursor import transcript
from tests.conformance.install import Unavailable, python_package
from tests.contract.rich import losses, rich_session
from tests.support.corpus import conversations
from tests.support.shared import needs_shared

VALIDATE = """
import json, sys
sys.path.insert(0, sys.argv[1])
from harbor.utils.trajectory_validator import TrajectoryValidator
validator = TrajectoryValidator()
print(json.dumps({file: validator.errors for file in sys.argv[2:] if not validator.validate(file)}))
"""


@pytest.fixture(scope="session")
def harbor():
    """`harbor(*files)` gives the errors of each invalid file. Its models need only pydantic, which we have."""
    try:
        folder = python_package("harbor", "0.26.0")
    except Unavailable as reason:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            raise
        pytest.skip(str(reason))

    def errors(*files):
        done = subprocess.run([sys.executable, "-c", VALIDATE, folder, *files], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return errors


def exported(dsh, session, name="run.json", *flags):
    snapshot = dsh.json("capture", "--session", session)["id"]
    return dsh.json("export", snapshot, "--format", "atif", "-o", name, *flags)


def step(source, message="", **fields):
    return {"source": source, "message": message, **fields}


def call(key, name, **arguments):
    return {"tool_call_id": key, "function_name": name, "arguments": arguments}


def trajectory(dsh, *steps, name="run.json", **fields):
    numbered = [{"step_id": number, **each} for number, each in enumerate(steps, 1)]
    document = {"schema_version": "ATIF-v1.8", "agent": {"name": "acme", "version": "1"}, "steps": numbered, **fields}
    (dsh.project / name).write_text(json.dumps(document))
    return dsh.project / name


def steps_in(path):
    """A step without a model has that of the agent."""
    document = json.loads(Path(path).read_bytes())
    return [{"model_name": document["agent"].get("model_name"), **each} for each in document["steps"]]


def kinds(result):
    return {note["kind"] for note in result["notes"]}


def test_an_export_is_valid_and_has_every_kind_of_content(dsh, harbor):
    result = exported(dsh, rich_session(dsh).path)
    partial = exported(dsh, transcript(dsh.home, dsh.project), "cursor.json")
    assert kinds(partial) >= {"content-dropped", "call-unanswered"}
    file, image = map(Path, result["files"])
    _, _, summary, prompt, response, answer = json.loads(file.read_bytes())["steps"]
    assert "A summary of the start" in summary["observation"]["results"][0]["content"]
    assert summary["extra"]["context_management"]["boundary"] == "replace"
    assert (dsh.project / prompt["message"][1]["source"]["path"]).read_bytes() == b64decode(IMAGE.data)
    assert (response["reasoning_content"], response["tool_calls"][0]["arguments"], answer["message"]) == (
        "A private thought",
        {"command": "make test"},
        "It is green now.",
    )
    assert response["observation"] == {"results": [{"source_call_id": "toolu_1", "content": "3 passed"}]}
    assert (harbor(file, dsh.project / "cursor.json"), losses(result)) == ({}, set())
    image.unlink()
    assert list(harbor(file)) == [str(file)]


def test_an_export_comes_back_and_continues_in_another_agents_tools(dsh):
    session = rich_session(dsh)
    exported(dsh, session.path)
    (imported,) = dsh.json("import", "run.json")
    assert imported["session_id"] == f"atif-{session.id}"
    assert (imported["adapter"], imported["title"], imported["notes"]) == ("atif", "An early question", [])
    assert [each["new"] for each in dsh.json("import", "run.json")] == [False]

    dsh.json("export", imported["id"], "--format", "atif", "-o", "again/run.json")
    assert steps_in("again/run.json") == steps_in("run.json")
    assert json.loads(Path("again/run.json").read_bytes())["agent"]["name"] == "cc"

    resumed = dsh.json("resume", imported["id"], "--in", "pi")
    written = Path(resumed["path"]).read_text()
    wanted = ('"name":"bash"', "3 passed", IMAGE.data, '"type":"compaction"')
    assert ([text for text in wanted if text not in written], losses(resumed)) == ([], {"reasoning-dropped"})


def test_another_tools_trajectory_is_imported_without_its_system_prompt(dsh, harbor):
    usage = {"prompt_tokens": 100, "cached_tokens": 60, "completion_tokens": 7}
    file = trajectory(
        dsh,
        step("system", "You are Acme."),
        step("user", "Count the ships."),
        step("agent", tool_calls=[call("a", "bash", command="ls")], observation={"results": [{"content": "nine"}]}),
        step(
            "agent",
            tool_calls=[call(key, "keys", text=key) for key in "bc"],
            observation={"results": [{"content": "a screen"}]},
        ),
        step("agent", "There are nine.", metrics=usage),
        continued_trajectory_ref="more.json",
    )
    assert harbor(file) == {}
    (imported,) = dsh.json("import", file)
    assert kinds(imported) == {"system-prompt-omitted", "trajectory-continued"}
    assert "--in AGENT --cwd DIR" in dsh("import", file).out
    resumed = dsh.json("resume", imported["id"], "--in", "cc", "--cwd", ".")
    written = Path(resumed["path"]).read_text()
    assert [text for text in ("You are Acme.", '"name":"Bash"', "nine", "a screen") if text not in written] == [
        "You are Acme."
    ]
    assert losses(resumed) == {"result-unrecorded"}
    again = json.loads(dsh("export", imported["id"], "--format", "atif", "-o", "-").out)
    assert again["steps"][-1]["metrics"] == usage


@pytest.mark.parametrize(
    "path", ["../outside.png", "link.png", "notes.txt", "gone.png", "https://example.invalid/a.png"]
)
def test_only_an_image_beside_the_trajectory_is_read(dsh, path):
    (dsh.home / "outside.png").write_bytes(b64decode(IMAGE.data))
    (dsh.project / "link.png").symlink_to(dsh.home / "outside.png")
    (dsh.project / "notes.txt").write_text("Private.")
    message = [{"type": "image", "source": {"media_type": "image/png", "path": path}}]
    (imported,) = dsh.json("import", trajectory(dsh, step("user", message)))
    assert losses(imported) == {"media-missing"}
    assert "media-missing" in losses(dsh.json("restore", imported["id"], "--adapter", "pi", "--cwd", "."))


@pytest.mark.parametrize(
    ("steps", "fields", "cause"),
    [
        ([], {}, "no conversation"),
        ([step("robot", "Hello.")], {}, "steps[0].source"),
        ([step("user", tool_calls=[call("a", "bash")])], {}, "step 1"),
        ([step("user", "Hello.")], {"schema_version": "ATIF-v2.0"}, "Upgrade"),
        ([step("agent", tool_calls=[call("a", "b", c=json.loads("[" * 300 + "]" * 300))])], {}, "too deeply"),
    ],
)
def test_a_bad_trajectory_is_refused_with_the_cause(dsh, steps, fields, cause):
    refusal = dsh("import", trajectory(dsh, *steps, **fields)).refusal()
    assert ("run.json" in refusal, cause in refusal, dsh.json("list")) == (True, True, [])


def test_a_marked_file_reads_like_a_clean_one_and_a_cut_one_is_named(dsh):
    file = trajectory(dsh, step("user", "Hello."))
    data, (clean,) = file.read_bytes(), dsh.json("import", file)
    file.write_bytes(b"\xef\xbb\xbf" + data + b"\r\n")
    assert dsh.json("import", file)[0]["session_id"] == clean["session_id"]
    file.write_bytes(data[:-5])
    assert "ATIF" in dsh("import", file).refusal()


def test_standard_output_gets_the_export_and_nothing_else(dsh, harbor):
    snapshot = dsh.json("capture", "--session", rich_session(dsh).path)["id"]
    done = dsh("export", snapshot, "--format", "atif", "-o", "-")
    (dsh.project / "piped.json").write_text(done.out)
    assert (done.code, "1 image is left out" in done.err, harbor(dsh.project / "piped.json")) == (0, True, {})

    dsh.json("export", snapshot, "--format", "ir", "-o", "./-")
    assert dsh("export", snapshot, "--format", "ir", "-o", "-").out == (dsh.project / "-").read_text()
    with (dsh.project / "piped.dsh").open("wb") as file:
        subprocess.run([sys.executable, "-m", "dsh_resume", "export", snapshot, "-o", "-"], stdout=file, check=True)
    assert [each["id"] for each in dsh.json("import", "piped.dsh")] == [snapshot]


def test_what_cannot_go_to_standard_output_is_refused(dsh):
    secret = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
    sessions = (dsh.session("pi", text, "Yes.") for text in ("Clear\x1b[2J\x9b it.", f"Use {secret}"))
    plain, risky = (dsh.json("capture", "--session", each.path)["id"] for each in sessions)
    assert "folder" in dsh("export", plain, "--format", "native", "-o", "-").refusal()
    assert "folder" in dsh("export", plain, risky, "--allow-secrets", "--format", "atif", "-o", "-").refusal()
    assert dsh("export", plain, "--format", "atif", "-o", "-", "--json").code == 2
    assert dsh("export", risky, "--format", "atif", "-o", "-").out == ""
    redacted = dsh("export", risky, "--redact", "--format", "atif", "-o", "-").out
    assert ("Use " in redacted, secret in redacted) == (True, False)
    assert "not text" in dsh.terminal("export", plain, "-o", "-").out
    shown = dsh.terminal("export", plain, "--format", "atif", "-o", "-").out
    assert ("Clear" in shown, "\x9b" in shown) == (True, False)


@needs_shared
@pytest.mark.corpus
def test_every_published_session_is_valid_and_comes_back(dsh, harbor):
    files = []
    for label, session in conversations().items():
        files.append(exported(dsh, session, f"{label}.json", "--allow-secrets")["path"])
        if {each["source"] for each in steps_in(files[-1])} == {"system"}:  # The user only ran a command.
            continue
        (imported,) = dsh.json("import", files[-1])
        again = dsh.json("export", imported["id"], "--format", "atif", "--allow-secrets", "-o", f"again/{label}.json")
        assert steps_in(again["path"]) == steps_in(files[-1]), label
    assert harbor(*files) == {}
