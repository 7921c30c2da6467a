"""`--apply` and `undo` between two clones, and as a rewind in one."""

import random
from pathlib import Path

import pytest

from tests.support.laptops import exact, sh, tree, work
from tests.support.made_up import made_up
from tests.support.work import kinds

TOKEN = made_up()["GitHub classic"].text
CHORES = """
echo one >> src/a.txt; git mv src/b.txt src/B.md; git commit -qam Second
echo staged >> src/a.txt; git add src/a.txt; echo unstaged >> src/a.txt
rm src/c.txt; chmod +x src/d.txt; ln -s src/a.txt link; git rm -q --cached README.md
mkdir -p 'new ü/deep'; printf '\\0\\377' > 'new ü/deep/:x*.bin'; chmod 600 'new ü/deep/:x*.bin'
"""


def warnings(result):
    return {note["kind"]: note["message"] for note in result["notes"] if note["level"] != "info"}


def test_the_work_goes_there_and_back_and_each_undo_is_exact(laptops):
    scripts = (CHORES, "rm -r 'new ü' link; echo file > 'new ü'; mkdir link; echo x > link/x; git switch -qc topic")
    for script in scripts:
        laptops.turn(script)
        laptops.travel()
        laptops.sh(f"echo {laptops.machine} > .env; mkdir -p build empty; echo kept > build/out")
        before = exact(laptops.root)
        resumed = laptops.apply()
        assert (work(laptops.root), warnings(resumed)) == (work(laptops.other), {})
        assert (resumed["cwd"], (laptops.root / ".env").read_text()) == (str(laptops.root), f"{laptops.machine}\n")
        after = exact(laptops.root)
        undone = laptops.dsh.json(*resumed["undo"])
        assert exact(laptops.root) == before
        assert laptops.dsh.json(*resumed["undo"])["changes"] == []
        laptops.dsh.json(*undone["undo"])
        assert exact(laptops.root) == after
    again = laptops.apply()
    assert (again["session_id"], kinds(again)["applied"]["count"]) == (resumed["session_id"], 0)
    assert laptops.dsh.json(*again["undo"])["changes"] == []
    assert len(laptops.desk.heads()) == 1


def test_a_rewind_in_place_keeps_the_branch_and_resume_goes_forward_again(laptops):
    laptops.turn("echo one > src/a.txt; echo new > first.txt")
    first = tree(laptops.root)
    laptops.turn("echo two > src/a.txt; rm src/b.txt; git add -A; git commit -qm Two; mkdir z; echo z > z/z")
    last, head = exact(laptops.root), laptops.sh("git rev-parse HEAD")
    assert (
        "--apply"
        in kinds(laptops.dsh.json("restore", "latest", "--turn", 1, "--dry-run"))["files-not-rewound"]["message"]
    )
    dry = laptops.rewind(1, "--dry-run")
    assert (exact(laptops.root), dry["undo"], "would" in kinds(dry)["applied"]["message"]) == (last, None, True)

    shown = laptops.dsh("restore", "latest", "--turn", 1, "--apply").out
    assert (tree(laptops.root), laptops.sh("git rev-parse HEAD; git diff --cached")) == (first, head)
    assert "dsh undo " in shown
    assert "--apply" in kinds(laptops.dsh.json("resume"))["files-differ"]["message"]
    assert (laptops.apply()["action"], exact(laptops.root)) == ("open", last)
    for expected in (first, last[0]):  # Without an id, each undo goes one change further back.
        laptops.dsh.json("undo")
        assert tree(laptops.root) == expected
    assert "nothing to undo" in laptops.refused("undo")


def test_a_deleted_session_comes_back_with_its_files_or_not_at_all(laptops):
    laptops.turn("echo one > src/a.txt")
    saved = exact(laptops.root)
    laptops.player.path.unlink()
    laptops.sh("git checkout -q .; git rev-parse HEAD > .git/MERGE_HEAD")
    assert "in progress" in laptops.refused()
    laptops.sh("rm .git/MERGE_HEAD")
    assert (laptops.apply()["action"], exact(laptops.root), laptops.player.path.exists()) == ("undelete", saved, True)


@pytest.mark.parametrize("agent", ["cc", "codex"])
def test_a_turn_that_was_not_saved_is_not_replaced_by_the_one_before(laptops, agent):
    laptops.turn("echo one > src/a.txt")
    laptops.turn("git checkout -q .; echo two > src/b.txt", save=False)
    before = exact(laptops.root)
    resumed = laptops.apply("--in", agent)
    laptops.dsh.json(*resumed["undo"])
    assert (exact(laptops.root), "files-not-saved" in kinds(resumed)) == (before, True)


def test_without_apply_the_hint_names_it(laptops):
    laptops.turn("echo one > src/a.txt")
    assert set(kinds(laptops.dsh.json("resume"))) == {"pull-old"}
    laptops.travel()
    assert "--apply" in laptops.dsh("resume", "--cwd", ".").out
    laptops.apply()
    assert "--apply" not in laptops.dsh("resume", "--cwd", ".").out


def test_local_changes_that_conflict_are_listed_and_others_are_kept(laptops):
    laptops.turn("for name in a b c; do echo theirs > src/$name.txt; done; echo new > new.txt; echo new > place")
    laptops.travel()
    laptops.sh(
        "echo mine > src/a.txt; echo mine > src/b.txt; git add src/b.txt; git restore -s HEAD src/b.txt;"
        "chmod +x src/c.txt; echo mine > new.txt; mkdir place; echo mine > place/x; echo mine > src/d.txt"
    )
    laptops.dsh.json("resume", "--cwd", ".")  # A copy that nobody continues does not make these the conversation's.
    laptops.dsh.json("capture", "--with-workspace")
    error = laptops.refused()
    assert all(text in error for text in ("src/a.txt", "src/b.txt", "src/c.txt", "new.txt", "place", "--workspace"))
    assert "src/d.txt" not in error
    laptops.sh("git stash -qu; echo mine > src/d.txt; git add src/d.txt; echo mine > notes.txt")
    assert "notes.txt, src/d.txt" in warnings(laptops.apply())["apply-local"]
    assert laptops.sh("cat src/a.txt src/d.txt notes.txt; git show :src/d.txt").split() == ["theirs", *["mine"] * 3]


def test_an_edit_that_was_saved_after_the_conversation_left_is_still_the_users(laptops):
    laptops.turn("echo one > src/a.txt")
    laptops.travel()
    laptops.apply()
    laptops.turn("echo two > src/a.txt")
    laptops.dsh.json("sync")
    laptops.go_to("office")
    laptops.sh("echo by hand > src/a.txt")
    laptops.dsh.json("capture", "--with-workspace")
    laptops.dsh.json("sync")
    assert "src/a.txt" in laptops.refused()


def test_a_branch_is_only_fast_forwarded(laptops):
    laptops.turn("echo one > src/a.txt; git commit -qam Theirs; echo more > src/b.txt")
    laptops.travel()
    laptops.sh("echo mine > src/c.txt; git commit -qam Mine")
    assert "--workspace" in laptops.refused()
    laptops.sh("git switch -q --detach; git branch -f main HEAD^")
    assert "no branch has" in laptops.refused()
    laptops.sh("git switch -qc mine")
    mine = laptops.sh("git rev-parse mine")
    laptops.apply()
    assert (work(laptops.root), laptops.sh("git rev-parse mine")) == (work(laptops.other), mine)

    laptops.sh("echo mine > src/d.txt; git commit -qam 'The work, and more'")
    before = exact(laptops.root)
    assert "src/d.txt" in warnings(laptops.apply())["apply-committed"]
    assert exact(laptops.root) == before
    laptops.sh("echo other > src/b.txt; git commit -qam Other")
    assert "src/b.txt (changed by a commit here)" in laptops.refused()


def test_pushed_commits_are_fetched_from_the_checkouts_own_remote(laptops):
    laptops.turn(
        "echo 1 > x; git add x; git commit -qm Pushed; git push -q origin main; git mv x y; git commit -qm Not"
    )
    laptops.travel()
    origin = laptops.root.parents[2] / "origin.git"
    origin.rename(origin.with_name("away"))
    assert "git fetch" in laptops.refused("restore", "latest", "--apply", "--cwd", ".")
    origin.with_name("away").rename(origin)
    laptops.apply()
    assert (work(laptops.root), laptops.sh("git fsck --no-dangling")) == (work(laptops.other), "")


def test_worktrees_and_merges_in_progress(laptops, monkeypatch):
    laptops.turn("git switch -qc topic; echo one > src/a.txt; git commit -qam One; echo two > src/b.txt")
    laptops.travel()
    laptops.sh("git worktree add -q ../side -b topic")
    side, main = laptops.root.with_name("side"), tree(laptops.root)
    assert str(side) in laptops.refused()
    monkeypatch.chdir(side)
    marker = sh(
        side, "git rev-parse HEAD > $(git rev-parse --git-path MERGE_HEAD); git rev-parse --git-path MERGE_HEAD"
    )
    assert "A merge is in progress" in laptops.refused()
    Path(marker).unlink()
    laptops.apply()
    assert (work(side), tree(laptops.root)) == (work(laptops.other), main)


def test_undo_does_not_lose_later_work(laptops):
    laptops.turn("echo one > src/a.txt; echo one > src/b.txt")
    laptops.travel()
    laptops.sh("git add -N $(echo new | tee new.txt).txt")
    before, undo = exact(laptops.root), laptops.apply()["undo"]
    laptops.sh("echo later > src/a.txt")
    assert "src/a.txt (changed since)" in laptops.refused(*undo)
    laptops.sh("echo one > src/a.txt; git commit -qm Later src")
    assert "has moved" in laptops.refused(*undo)
    laptops.sh("git reset -q --soft HEAD^; git reset -q src")
    laptops.dsh.json(*undo)
    assert exact(laptops.root) == before
    assert "no change" in laptops.refused("undo", "*")


def test_outside_git_only_the_touched_files_take_part(dsh, desk):
    player = desk.begin("cc")
    for number in ("1", "2"):
        player.prompt(f"Write {number}.")
        for name in ("a.txt", f"{number}.txt"):
            (dsh.project / name).write_text(number)
            arguments = {"file_path": str(dsh.project / name), "content": number}
            player.reply({"type": "tool_use", "id": f"call{number}{name[0]}", "name": "Write", "input": arguments})
            player.result(f"call{number}{name[0]}")
        player.answer("Done.")
        desk.autosave(player)
    before = tree(dsh.project)
    restored = dsh.json("restore", "latest", "--turn", 1, "--apply")
    assert ((dsh.project / "a.txt").read_text(), "2.txt" in warnings(restored)["apply-local"]) == ("1", True)
    dsh.json("undo")
    assert tree(dsh.project) == before


def test_flags_that_contradict_apply(laptops):
    laptops.turn()
    assert "--workspace and --apply" in laptops.refused("restore", "latest", "--apply", "--workspace", "../new")
    assert laptops.dsh("restore", "latest", "--apply", "--original").code == 2
    assert laptops.dsh("resume", "--yes").code == 2


def random_chore(chance):
    a, b = (chance.choice(["p", "q", "p/q", "q/p/r", "src/a.txt", "src/b.txt", "src", "n n"]) for _ in "ab")
    room = f"for each in '{a.split('/')[0]}' \"$(dirname '{a}')\"; "
    room += 'do [ -d "$each" -a ! -L "$each" ] || rm -f "$each"; done'
    room += f"; rm -rf '{a}'; mkdir -p \"$(dirname '{a}')\""
    return chance.choice(
        [
            *[f"{room}; echo {chance.random()} > '{a}'"] * 4,
            f"{room}; ln -s README.md '{a}'",
            f"rm -rf '{a}' || :",
            f"[ -L '{a}' -o ! -f '{a}' ] || chmod +x '{a}'",
            f"git mv -k '{a}' '{b}' || :",
            f"git add -A -- '{a}' || :",
            f"git rm -rqf --cached '{a}' || :",
            "git add -A",
            "git commit -q --allow-empty -m Some",
            "git add -A; git commit -q --allow-empty -m All",
            "git push -q origin HEAD",
            "git reset -q --hard; git clean -fdq",
            f"git switch -qc b{chance.randrange(10**6)}",
        ]
    )


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(1, 25))])
def test_random_work_arrives_rewinds_and_undoes(laptops, seed):
    chance, states = random.Random(seed), []
    for _ in range(5):
        laptops.turn("\n".join(random_chore(chance) for _ in range(6)))
        states.append(work(laptops.root))
        laptops.travel()
        before = exact(laptops.root)
        laptops.dsh.json(*laptops.apply()["undo"])
        assert exact(laptops.root) == before
        laptops.apply()
        assert work(laptops.root) == states[-1]
    before, turn = exact(laptops.root), chance.randrange(4)
    rewound = laptops.rewind(turn + 1)
    assert work(laptops.root)[0] == states[turn][0]
    laptops.dsh.json(*rewound["undo"])
    assert exact(laptops.root) == before


@pytest.mark.parametrize("edit", ["echo by hand >> src/b.txt", "git commit -qam Mine"])
def test_sync_warns_of_work_done_after_the_last_turn_and_its_advice_sends_it(laptops, edit):
    laptops.turn("echo one >> src/a.txt")
    assert warnings(laptops.dsh.json("sync")) == {}
    laptops.sh(edit)
    advice = warnings(laptops.dsh.json("sync"))["files-not-sent"].split("`")[1]
    laptops.dsh.json(*advice.split()[1:])
    assert warnings(laptops.dsh.json("sync")) == {}
    laptops.travel()
    laptops.apply()
    assert work(laptops.root) == work(laptops.other)


def test_an_edit_stays_if_the_conversation_left_that_file_as_this_checkout_had_it(laptops):
    laptops.turn("echo draft >> README.md; echo one > src/a.txt")
    laptops.turn("echo two > src/a.txt")
    laptops.sh("echo by hand >> README.md")
    assert "README.md" in warnings(laptops.rewind(1))["apply-local"]
    assert laptops.sh("tail -qn1 README.md src/a.txt") == "by hand\none"
    laptops.sh("echo by hand > src/a.txt")  # This edit lacks the second turn's, although that was saved here.
    assert "src/a.txt" in laptops.refused()
    laptops.sh("echo one > src/a.txt")
    laptops.travel()
    laptops.apply()
    laptops.turn("echo three > src/a.txt")
    laptops.travel()
    laptops.apply()
    assert laptops.sh("tail -qn1 README.md src/a.txt") == "by hand\nthree"


def test_a_placeholder_does_not_replace_the_secret_that_it_stands_for(laptops):
    laptops.turn(f"echo token={TOKEN} > settings.ini")
    laptops.dsh.json("sync", "--redact")
    laptops.go_to("home")
    laptops.dsh.json("sync")
    assert "settings.ini" in warnings(laptops.apply())["placeholders-applied"]
    laptops.turn("echo two > src/a.txt")
    laptops.travel("--redact")
    assert "settings.ini" in warnings(laptops.apply())["apply-redacted"]
    assert laptops.sh("cat settings.ini src/a.txt").split() == [f"token={TOKEN}", "two"]


def test_a_masked_home_folder_is_named_and_does_not_replace_the_real_one(laptops):
    laptops.turn("echo /home/anna/key > settings.ini")
    laptops.travel("--redact", "--mask-home")
    assert "settings.ini" in warnings(laptops.apply())["placeholders-applied"]
    laptops.turn("echo two > src/a.txt")
    laptops.travel("--redact", "--mask-home")
    assert "settings.ini" in laptops.dsh("resume", "--apply").refusal()
    assert laptops.sh("cat settings.ini") == "/home/anna/key"


def test_the_newest_files_are_taken_whichever_redacted_copy_was_made_first(laptops, tmp_path):
    laptops.turn(f"echo token={TOKEN} > settings.ini")
    laptops.turn("echo two > src/a.txt")
    laptops.dsh.json("export", "latest", "--redact", "-o", tmp_path / "work.dsh")
    laptops.travel("--redact")
    copy = laptops.dsh.json("resume", "--in", "codex")
    laptops.dsh.json("restore", copy["session_id"], "--apply")
    assert laptops.sh("cat src/a.txt") == "two"


def test_the_files_of_the_last_turn_count_after_the_agent_has_quit(laptops):
    laptops.turn("echo one > one.txt")
    laptops.turn("echo two > two.txt")
    laptops.player.open_and_quit()
    laptops.desk.autosave(laptops.player, "exit")
    laptops.rewind(1)
    assert "files-differ" in kinds(laptops.dsh.json("resume"))
    laptops.apply()
    assert laptops.sh("cat two.txt") == "two"


def test_resume_names_a_rewind_that_nobody_has_continued(laptops):
    laptops.turn("echo one > src/a.txt")
    laptops.turn("echo two > src/a.txt")
    rewound = laptops.rewind(1)
    warning = warnings(laptops.dsh.json("resume"))["rewind-not-taken"]
    assert "all 2 turns" in warning
    assert rewound["resume_command"] in warning
    laptops.turn()
    assert "rewind-not-taken" not in kinds(laptops.dsh.json("resume"))


def test_a_bundle_names_its_conversation_and_the_files_that_go_along(laptops, tmp_path):
    laptops.turn("echo one > src/a.txt; git commit -qam Second; echo private > diary.txt")
    shown = " ".join(laptops.dsh("export", "latest", "-o", tmp_path / "work.dsh").out.split())
    assert all(text in shown for text in ("Do step 1.", "1 unpushed commit and 1 uncommitted file (diary.txt)"))


def test_of_two_heads_the_one_from_the_other_machine_is_called_so(laptops):
    laptops.turn()
    at_office = laptops.player
    laptops.travel()
    laptops.apply()
    laptops.turn()
    laptops.travel()
    laptops.player = at_office
    laptops.turn()
    listed = [line for line in laptops.dsh("resume").err.splitlines() if "of its own" in line]
    assert ["another machine" in line for line in listed] == [False, True]
