"""What `--apply` must not touch or run."""

import errno

from dsh_resume.ops import restore
from dsh_resume.workspace.private import PrivateFiles
from tests.support.laptops import exact, tree, work
from tests.support.work import kinds

HOOKS = "post-checkout post-merge post-index-change reference-transaction pre-auto-gc post-rewrite fsmonitor-watchman"
PROGRAMS = (
    "core.fsmonitor core.pager core.editor core.sshCommand core.gitProxy core.askPass core.alternateRefsCommand "
    "credential.helper diff.external diff.x.textconv diff.x.command merge.x.driver gpg.program "
    "filter.x.clean filter.x.smudge filter.y.process uploadpack.packObjectsHook hook.x.command pager.status "
    "remote.origin.uploadpack"
)


def which(result, kind):
    return kinds(result)[kind]["data"]["which"]


def test_nothing_that_the_repository_configures_is_run(laptops, tmp_path):
    laptops.turn(
        "printf '*.x filter=x diff=x merge=x\\n*.y filter=y\\n*.z filter=z\\n' > .gitattributes; "
        "for name in a.x b.y c.z; do echo 1 > $name; done; git add -A; git commit -qm Filtered; git push -q origin main"
    )
    laptops.travel()
    laptops.apply()
    laptops.turn(
        "git switch -qc topic; for name in a.x b.y c.z src/a.txt; do echo 2 > $name; done; git commit -qam Two; "
        "git push -q origin topic; git commit -q --allow-empty -m Three; echo 3 > src/b.txt; git add src; rm src/c.txt"
    )
    laptops.travel()
    ran, program = tmp_path / "ran", tmp_path / "program"
    program.write_text(f'#!/bin/sh\necho "$0 $*" >> {ran}\nexit 1\n')
    program.chmod(0o755)
    laptops.sh(
        f"touch -d 2001-01-01 a.x b.y c.z; for hook in {HOOKS}; do cp {program} .git/hooks/$hook; done; "
        f"for key in {PROGRAMS}; do git config $key {program}; done; git config filter.x.required true; "
        "git config hook.x.event reference-transaction; git config log.showSignature true; "
        f"git config -f .git/topic filter.z.clean {program}; git config includeIf.onbranch:topic.path topic"
    )
    before = tree(laptops.root)
    resumed = laptops.apply()
    assert ((laptops.root / "src/a.txt").read_text(), which(resumed, "apply-filter")) == ("2\n", ["a.x", "b.y"])
    assert tree(laptops.root)["a.x"] == before["a.x"]
    laptops.dsh.json(*resumed["undo"])
    assert tree(laptops.root) == before
    laptops.apply()
    laptops.rewind(1)
    assert not ran.exists(), ran.read_text()
    laptops.sh("git status || :")
    assert ran.exists()


def test_ignored_files_and_those_that_were_not_saved_stay(laptops):
    laptops.desk.configure("workspace: {max_file_mb: 0.001}")
    laptops.turn("echo key > my.pem; seq 1000 > large; echo 1 > local.cfg; echo 1 > note; ln -s /etc/hosts out")
    laptops.travel()
    laptops.sh("echo note >> .git/info/exclude; echo mine > note; echo mine > my.pem")
    resumed = laptops.apply()
    assert [which(resumed, f"apply-{why}") for why in ("ignored", "large", "link")] == [["note"], ["large"], ["out"]]
    assert laptops.sh("cat note my.pem; rm my.pem").split() == ["mine", "mine"]
    laptops.turn("echo local.cfg >> .gitignore; echo README.md >> .gitignore; git rm -q --cached README.md")
    laptops.travel()
    before = tree(laptops.root)
    laptops.apply()
    # The other laptop never had `note`, and nothing tells that from a deletion.
    assert {path for path in before if tree(laptops.root).get(path) != before[path]} == {".gitignore", "note"}


def test_what_git_stores_for_a_filtered_file_does_not_pass_for_its_content(laptops):
    configure = "git config filter.lfs.clean cat"
    laptops.turn(
        f"{configure}; echo '*.bin filter=lfs' > .gitattributes; echo pointer > old.bin; git add -A; "
        "git commit -qm Large; echo content > new.bin"
    )
    laptops.travel()
    laptops.sh(configure)
    assert which(laptops.apply(), "apply-filter") == ["old.bin"]
    assert laptops.sh("ls *.bin; cat new.bin").split() == ["new.bin", "content"]
    laptops.turn("echo edited > new.bin")
    laptops.travel()
    assert which(laptops.apply(), "apply-filter") == ["old.bin"]
    assert laptops.sh("cat old.bin new.bin").split() == ["pointer", "edited"]


def test_a_login_is_not_replaced_by_a_state_that_has_one(laptops, monkeypatch):
    with monkeypatch.context() as patch:  # Release 0.1.0 saved such files.
        patch.setattr(PrivateFiles, "is_login", lambda *_: False)
        laptops.turn("echo theirs > .claude.json")
    laptops.sh("rm .claude.json")
    assert which(laptops.rewind(1), "apply-private") == [".claude.json"]
    assert not (laptops.root / ".claude.json").exists()


def test_a_commit_does_not_take_over_an_ignored_file(laptops):
    laptops.turn("echo theirs > .env; git add -f .env; git commit -qm Oops")
    laptops.travel()
    laptops.sh("echo mine > .env")
    assert ".env" in laptops.refused()


def test_changes_that_git_hides_and_other_repositories_stay(laptops):
    laptops.turn("echo 1 > src/a.txt; echo 1 > src/b.txt; git commit -qam One; mkdir lib; echo 1 > lib/x")
    laptops.travel()
    laptops.sh(
        "git update-index --assume-unchanged src/a.txt; git update-index --skip-worktree src/b.txt; "
        "echo mine > src/a.txt; rm src/b.txt; git init -q lib"
    )
    before = exact(laptops.root)
    resumed = laptops.apply()
    assert (which(resumed, "apply-hidden"), which(resumed, "apply-nested")) == (["src/a.txt", "src/b.txt"], ["lib/x"])
    assert (tree(laptops.root), laptops.sh("git ls-files -v src").split()[:4:2]) == (before[0], ["h", "S"])
    laptops.dsh.json("undo")
    assert exact(laptops.root) == before


def test_nothing_is_written_through_a_link(laptops, tmp_path):
    laptops.turn("mkdir out; echo 1 > out/x")
    laptops.travel()
    laptops.sh(f"ln -s {tmp_path} out")
    assert ("out/x" in laptops.refused(), (tmp_path / "x").exists()) == (True, False)


def test_received_settings_and_hooks_need_a_yes(laptops):
    settings = [".claude/settings.json", ".mcp.json", "AGENTS.md", "githooks/pre-commit", "rules.txt"]
    laptops.turn(
        f"mkdir .claude githooks; for name in {' '.join(settings)} TODO.md; do echo 1 > $name; done; "
        "git add .claude AGENTS.md; git commit -qm Settings"
    )
    laptops.travel()
    laptops.sh("git config core.hooksPath githooks; ln -s rules.txt CLAUDE.md; echo CLAUDE.md >> .git/info/exclude")
    resumed = laptops.apply()
    assert which(resumed, "agent-settings") == settings
    assert [name for name in (*settings, "TODO.md") if (laptops.root / name).exists()] == ["TODO.md"]
    assert "--yes" not in laptops.player.path.read_text()
    asked = laptops.dsh.terminal("resume", "--apply", "--print", keys="n\n").out
    assert ("  AGENTS.md\n" in asked, (laptops.root / "AGENTS.md").exists()) == (True, False)
    laptops.dsh.terminal("resume", "--apply", "--print", keys="y\n")
    assert work(laptops.root) == work(laptops.other)

    laptops.apply()
    laptops.turn("rm .mcp.json")
    laptops.travel()
    assert which(laptops.apply(), "agent-settings") == [".mcp.json"]
    assert which(laptops.apply("--yes"), "settings-applied") == [".mcp.json"]
    assert "agent-settings" not in kinds(laptops.rewind(1))  # That state is this laptop's own.
    assert (laptops.root / ".mcp.json").exists()


def test_the_files_go_back_if_the_session_cannot_be_written(laptops, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    laptops.turn("git switch -qc topic; git rm -q src/a.txt; git commit -qm One; echo 1 > new")
    laptops.travel()
    before = exact(laptops.root)
    monkeypatch.setattr(restore, "_write_session", fail)
    assert "No space" in laptops.dsh("resume", "--apply").err
    assert exact(laptops.root) == before


def test_the_lock_of_another_git_stays(laptops):
    laptops.turn("echo 1 > src/a.txt; git commit -qam One")
    laptops.travel()
    before, lock = exact(laptops.root), laptops.root / ".git/index.lock"
    lock.touch()
    assert "index.lock" in laptops.dsh("resume", "--apply").err
    assert (exact(laptops.root), lock.exists()) == (before, True)


def test_line_ends_follow_the_checkout_and_any_committed_name_arrives(laptops):
    laptops.turn("echo 1 > src/a.txt; echo 1 > $(printf 'caf\\351'); git add -A; git commit -qm One")
    laptops.travel()
    laptops.sh("git config core.autocrlf true; rm src/*; git checkout -q .")
    before = exact(laptops.root)
    resumed = laptops.apply()
    assert ((laptops.root / "src/a.txt").read_bytes(), laptops.sh("git status -s")) == (b"1\r\n", "")
    laptops.dsh.json(*resumed["undo"])
    assert exact(laptops.root) == before
