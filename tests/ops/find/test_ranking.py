"""What `dsh find` finds, in which order, and how it shows it."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

import dsh_resume
from tests.support.agents import PLAYERS
from tests.support.windows import split_command


def begin(dsh, *prompts, agent="cc", cwd=None, days_ago=0):
    player = PLAYERS[agent].begin(dsh.home, cwd or dsh.project, lambda: datetime.now(UTC) - timedelta(days=days_ago))
    for prompt in prompts:
        player.turn(prompt)
    return player


def use_tool(player, name="Bash", output="ok", failed=False, **arguments):
    call = f"call{random.getrandbits(64)}"
    player.reply({"type": "tool_use", "id": call, "name": name, "input": arguments})
    player.prompt([{"type": "tool_result", "tool_use_id": call, "content": output, "is_error": failed}])
    return player


def rows(dsh, *args):
    done = dsh("find", "--json", *args)
    assert done.code == 0, done
    return json.loads(done.out)


def found(dsh, *args):
    return [row["heads"][0]["session_id"] for row in rows(dsh, *args)]


def test_a_row_has_what_status_has_and_the_best_excerpt(dsh):
    wanted = begin(dsh, "Hello", "The walrus", "Its tusks", "Now walrus tusks \x1b[2J again", agent="codex")
    begin(dsh, "Only a walrus")
    (row,) = dsh.json("find", "tusks", "walrus")
    (listed,) = (each for each in dsh.json("status")["conversations"] if each["id"] == row["id"])
    assert row.items() >= listed.items()
    assert (row["turn"], row["excerpt"], row["missing"]) == (4, "Now walrus tusks \x1b[2J again", [])
    assert dsh.json(*split_command(row["command"])[1:])["session_id"] == wanted.id
    assert dsh("find", "tusks", "walrus").out.splitlines() == [
        "Hello",
        "  my project · just now · codex · 4 turns",
        "  turn 4, you: Now walrus tusks \\x1b[2J again",
        f"  {row['command']}",
    ]
    assert not dsh.store.exists()


def test_one_mention_outweighs_many_in_the_field_below(dsh):
    title = begin(dsh, "walrus", days_ago=300)
    prompt = begin(dsh, "Hello", "walrus", *["more"] * 30, days_ago=200)
    reply = begin(dsh, "Hello", days_ago=100)
    for _ in range(20):
        use_tool(reply.turn("more", "walrus walrus"), output="walrus")
    one_reply = begin(dsh, "Hello", days_ago=50).turn("more", "A walrus")
    output = begin(dsh, "Hello")
    for _ in range(20):
        use_tool(output.turn("more"), output="walrus " * 50)
    assert found(dsh, "walrus") == [title.id, prompt.id, reply.id, one_reply.id, output.id]


def test_words_in_other_forms(dsh):
    begin(dsh, "Something else, 数据 and parse", "What is in the config?")
    text = "Refactoring the deprecated stories of src/app/db_pool.py: parseHTTPConfig(a) => Größe café проверка c++"
    wanted = begin(dsh, "Hello", text, "修复了数据库的连接", "timeline max_retry_count")
    use_tool(wanted, output="raise BadZipFile 内存泄漏")
    for query in [
        *("refactored", "deprecation story", "refact", "timelines", "time line timeline"),
        *("refactroing", "depreated", "tiimeline", "timelime", "проверак", "db_pol.py timeline refactoring"),
        *("db_pool.py", "app/db_pool", "/elsewhere/db_pool.py", "src\\app\\db_pool.py", "db_pooll.py"),
        *("parsehttpconfig", "parse_http_config", "HTTPConfig", "maxRetryCount", "retry", "bad_zip_file", "zip"),
        *("GRÖßE", "cafe", "c++", "=>", "where did I refactor the timeline"),
        *("数据库", "连接", "库", "修复数据库连接", "泄漏", "修复timeline的连接"),
    ]:
        (row,) = rows(dsh, "--", query)
        assert row["heads"][0]["session_id"] == wanted.id, query
        assert row["match"]["words"], query
    for query in ["zebra", "timeline zebra", "接连", "pool_db", "数据中心", "tmlne"]:
        assert found(dsh, query) == [], query


def test_the_very_word_and_the_very_phrase_come_first(dsh):
    exact, stem = (begin(dsh, "Hello", text, days_ago=days) for text, days in (("logging", 90), ("logs", 0)))
    assert found(dsh, "logging") == [exact.id, stem.id]
    quoted = use_tool(begin(dsh, "Hello"), output="fatal: could not get object info")
    scattered = begin(dsh, "Hello").turn("a", "info: we could get").turn("b", "not an object")
    assert found(dsh, "could not get object info") == [quoted.id, scattered.id]


def test_a_row_says_which_word_it_lacks(dsh):
    begin(dsh, "walrus narwhal")
    assert [row["missing"] for row in dsh.json("find", "walrus zebra narwhal")] == [["zebra"]]
    assert "lacks: zebra" in dsh("find", "walrus zebra narwhal").out


def test_a_query_is_text(dsh):
    wanted = begin(dsh, 'walrus OR NOT near* "quoted" col:umn')
    for query in [
        "OR",
        "NOT walrus",
        '"walrus',
        "walrus*)",
        "^walrus",
        "col:umn",
        "-walrus",
        "{walrus}",
        "walrus\udcff",
    ]:
        assert found(dsh, "--", query) == [wanted.id], query
    assert found(dsh, "walrus OR zebra AND otter beluga") == []
    pieces = [
        '"',
        "*",
        "(",
        "\\",
        "'",
        "%",
        "\0",
        "\u0301",
        "\ud800",
        "😀",
        "🤖",
        "ß",
        "İ",
        "中",
        "ー",
        "_",
        " ",
        "a",
        "NEAR",
    ]
    generator = random.Random(1)
    for query in ["x" * 70_000, "中文" * 5000, "a." * 5000, " ".join(f"w{n}" for n in range(5000))]:
        assert dsh_resume.find(query) == []
    for _ in range(150):
        assert len(dsh_resume.find("".join(generator.choices(pieces, k=generator.randint(1, 6))) + "?")) <= 1
    assert dsh("find", " ").code == 2


def test_filters(dsh):
    here = begin(dsh, "walrus")
    old = begin(dsh, "walrus", agent="pi", cwd=dsh.home / "other", days_ago=40)
    assert found(dsh, "walrus") == [here.id, old.id]
    yesterday = f"{datetime.now(UTC) - timedelta(days=2):%Y-%m-%d}"
    for option in [("--here",), ("--since", "30d"), ("--since", yesterday), ("--adapter", "claude"), ("--limit", 1)]:
        assert found(dsh, "walrus", *option) == [here.id], option
    assert found(dsh, "walrus", "--adapter", "pi", "--since", "9999y") == found(dsh, "walrus other") == [old.id]
    assert "codex" in dsh("find", "walrus", "--adapter", "codx").refusal()
    for since in ("soon", "", "9" * 30 + "d", "2026-13-01"):
        assert "30d" in dsh("find", "walrus", "--since", since).refusal(2)


def test_the_conversations_that_changed_a_file(dsh):
    def change(player, path, tool="Write", **more):
        return use_tool(player, tool, file_path=str(path), content="", **more)

    file = dsh.project / "src" / "cart.py"
    writer = change(begin(dsh, "Hello", "walrus", days_ago=9), file)
    clone = change(begin(dsh, "Hello", cwd=dsh.home / "clone"), "src/cart.py")
    change(begin(dsh, "Read src/cart.py"), file, "Read")
    change(begin(dsh, "Refused"), file, failed=True)
    other = change(begin(dsh, "Other"), dsh.project / "my_cart.py")
    for path in ("src/cart.py", "./src/cart.py", "src/"):
        assert found(dsh, "--file", path) == [writer.id, clone.id], path
    assert found(dsh, "--file", "cart.py") == [clone.id, writer.id]
    assert found(dsh, "--file", ".") == [other.id, writer.id]
    assert found(dsh, "--file", file) == found(dsh, "walrus", "--file", "cart.py") == [writer.id]
    assert found(dsh, "--file", "%") == found(dsh, "--file", "art.py") == []
    assert [(row["turn"], row["excerpt"]) for row in dsh.json("find", "--file", file)] == [(2, str(file))]


def test_the_session_that_asks_comes_last(dsh, monkeypatch):
    earlier, asking = begin(dsh, "Hello").turn("and?", "walrus"), begin(dsh, "Find the walrus")
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", asking.id)
    assert found(dsh, "walrus") == [earlier.id, asking.id]


def test_resume_takes_the_only_best_and_lists_equals(dsh):
    prompt = begin(dsh, "One", "the walrus", "has tusks", "otter")
    begin(dsh, "Two", "otter").turn("and?", "walrus tusks")
    begin(dsh, "Three", "otter", "walrus tusks", cwd=dsh.home / "other")
    assert dsh.json("resume", "walrus", "tusk")["session_id"] == prompt.id
    listed = json.loads(dsh("resume", "otter", "--json").out)["error"]["candidates"]
    assert sorted(each["description"][-3:] for each in listed) == ["One", "Two"]
    assert "dsh find" in dsh("resume", "walrus", "tusks", "zebra").refusal()


def test_resume_counts_all_that_fit_and_prefers_the_project_at_any_rank(dsh):
    for _ in range(12):
        begin(dsh, "Hello", "walrus", "walrus", cwd=dsh.home / "other")
    error = json.loads(dsh("resume", "walrus", "--json").out)["error"]
    assert (error["message"], len(error["candidates"])) == ("12 conversations have these words.", 10)
    here = begin(dsh, "Hello", "walrus", days_ago=300)
    assert dsh.json("resume", "walrus")["session_id"] == here.id


def test_resume_does_not_take_a_conversation_that_only_mentions_an_id(dsh):
    gone = "3f9a51c0-7d1e-4b7a-9c55-0e2f6a8b1d34"
    mentions = use_tool(begin(dsh, "Hello"), output=f"Removed {gone}")
    for typed in (gone, gone[:8]):
        assert "No conversation has the id" in dsh("resume", typed).refusal()
        assert found(dsh, typed) == [mentions.id]


def test_what_a_subagent_did_is_found_at_the_turn_that_began_it(dsh):
    session = use_tool(begin(dsh, "Hello", "Delegate"), "Task", prompt="Go").turn("Later")
    call = next(word for word in session.path.read_text().split('"') if word.startswith("call"))
    assert found(dsh, "delegate") == [session.id]
    helper = begin(dsh, "A task")
    for word in ("walrus", "otter"):  # The session's own file does not change.
        use_tool(helper, "Write", output=word, file_path=f"{word}.py", content="")
        file = session.path.with_suffix("") / "subagents" / "agent-a1.jsonl"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".meta.json").write_text(json.dumps({"toolUseId": call}))
        records = (json.loads(line) | {"isSidechain": True} for line in helper.path.read_text().splitlines())
        file.write_text("".join(json.dumps(record) + "\n" for record in records))
        assert session.id in found(dsh, word)
    helper.path.unlink()

    def turns():
        queries = (["walrus"], ["otter"], ["--file", "walrus.py"])
        return [(row["turn"], row["turns"]) for query in queries for row in rows(dsh, *query)]

    assert turns() == [(2, 3)] * 3
    session.turn("More")
    assert turns() == [(2, 4)] * 3
    dsh.json("capture", "--session", session.path)
    session.path.unlink()
    assert turns() == [(2, 4)] * 3


@pytest.mark.parametrize(("arguments", "said"), [({"words": " "}, "no words"), ({"words": "a", "limit": 0}, "0 conv")])
def test_the_function_refuses_what_can_find_nothing(dsh, arguments, said):
    with pytest.raises(dsh_resume.DshError, match=said):
        dsh_resume.find(**arguments)
