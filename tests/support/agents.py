"""Plays Claude Code, Codex and pi: adds to a session's file what each would, also to one that a restore wrote."""

import json
import re
from pathlib import Path
from uuid import uuid4

from tests.support.sessions import write_session

LIMIT = "You've hit your usage limit."


class Player:
    """`clock` returns the time for the next record."""

    def __init__(self, path, session_id, cwd, clock):
        self.path, self.id, self.cwd, self._clock = Path(path), session_id, str(cwd), clock

    @classmethod
    def begin(cls, home, cwd, clock):
        session = write_session(home, cls.name, cwd=cwd)
        player = cls(session.path, session.id, cwd, clock)
        player._write([record for record in player._records() if record["type"] in ("session", "session_meta")])
        return player

    def turn(self, prompt, answer="Done."):
        self.prompt(prompt)
        self.answer(answer)
        return self

    def fork(self):
        new = str(uuid4())
        fork = type(self)(self.path.with_name(self.path.name.replace(self.id, new)), new, self.cwd, self._clock)
        fork._write([json.loads(json.dumps(record).replace(self.id, new)) for record in self._forked_records()])
        return fork

    def _forked_records(self):
        return self._records()

    def _record_of(self, prompt):
        """The record in which a prompt was said, which no summary that quotes it is."""
        return next(record for record in self._records() if re.search(f'"{prompt}"', json.dumps(record.get("message"))))

    def _records(self):
        return [json.loads(line) for line in self.path.read_bytes().splitlines()]

    def _write(self, records, mode="w"):
        with self.path.open(mode) as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def _append(self, **record):
        time = self._clock().isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self._write([record | {"timestamp": time}], "a")


class ClaudeCode(Player):
    name = "cc"

    def prompt(self, text):
        self._add("user", message={"role": "user", "content": text})

    def answer(self, text):
        self.reply({"type": "text", "text": text})

    def call(self, call_id, command):
        self.reply({"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": command}})

    def result(self, call_id):
        self.prompt([{"type": "tool_result", "tool_use_id": call_id, "content": "ok"}])

    def hit_limit(self):
        message = {"role": "assistant", "model": "<synthetic>", "content": [{"type": "text", "text": LIMIT}]}
        self._add("assistant", message=message, isApiErrorMessage=True)

    def open_and_quit(self):
        self.prompt("<command-name>/exit</command-name>\n<command-message>exit</command-message>")

    def rewind(self, prompt):
        leaf = self._record_of(prompt)["parentUuid"]
        self._write([{"type": "last-prompt", "leafUuid": leaf, "explicit": True, "sessionId": self.id}], "a")

    def compact(self, summary):
        self._add("system", subtype="compact_boundary", parentUuid=None, logicalParentUuid=self._leaf())
        self._add("user", message={"role": "user", "content": summary}, isCompactSummary=True)

    def _forked_records(self):
        """Only the live branch, from the last compaction on."""
        by_id, key, chain = {record.get("uuid"): record for record in self._records()}, self._leaf(), []
        while key:
            chain.insert(0, by_id[key])
            key = by_id[key]["parentUuid"]
        return chain + [record for record in self._records() if record["type"] == "custom-title"]

    def reply(self, block):
        self._add("assistant", message={"role": "assistant", "id": uuid4().hex, "model": "test", "content": [block]})

    def _add(self, kind, **fields):
        links = {"uuid": str(uuid4()), "parentUuid": self._leaf(), "sessionId": self.id, "cwd": self.cwd}
        self._append(type=kind, **links | fields)

    def _leaf(self):
        return next(
            filter(None, (each.get("uuid") or each.get("leafUuid") for each in reversed(self._records()))), None
        )


class Codex(Player):
    name = "codex"

    def prompt(self, text):
        self._add("response_item", **self._message("user", "input_text", text))

    def answer(self, text):
        self._add("response_item", **self._message("assistant", "output_text", text))

    def call(self, call_id, command):
        arguments = json.dumps({"cmd": command})
        self._add("response_item", type="function_call", name="exec_command", call_id=call_id, arguments=arguments)

    def result(self, call_id):
        self._add("response_item", type="function_call_output", call_id=call_id, output="ok")

    def hit_limit(self):
        self._add("event_msg", type="error", message=LIMIT)

    def open_and_quit(self):
        self._add("turn_context", cwd=self.cwd, model="test")

    def rewind(self, _prompt):
        self._add("event_msg", type="thread_rolled_back", num_turns=1)

    def compact(self, summary):
        self._add("compacted", message=summary, replacement_history=[self._message("user", "input_text", summary)])

    def _message(self, role, kind, text):
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    def _add(self, kind, /, **payload):
        self._append(type=kind, ordinal=len(self._records()), payload=payload)


class Pi(Player):
    name = "pi"

    def prompt(self, text):
        self._add("message", message={"role": "user", "content": [{"type": "text", "text": text}]})

    def answer(self, text):
        self._reply([{"type": "text", "text": text}], stopReason="stop")

    def call(self, call_id, command):
        call = {"type": "toolCall", "id": call_id, "name": "bash", "arguments": {"command": command}}
        self._reply([call], stopReason="toolUse")

    def result(self, call_id):
        content = [{"type": "text", "text": "ok"}]
        self._add("message", message={"role": "toolResult", "toolCallId": call_id, "content": content})

    def hit_limit(self):
        self._reply([], stopReason="error", errorMessage=LIMIT)

    def open_and_quit(self):
        self._add("thinking_level_change", thinkingLevel="low")

    def rewind(self, prompt):
        self._add("thinking_level_change", thinkingLevel="low", parentId=self._record_of(prompt)["parentId"])

    def compact(self, summary):
        self._add("compaction", summary=summary, firstKeptEntryId="none", tokensBefore=1)

    def _reply(self, content, **fields):
        self._add("message", message={"role": "assistant", "content": content, "provider": "acme", **fields})

    def _add(self, kind, **fields):
        last = self._records()[-1]
        links = {"id": uuid4().hex[:8], "parentId": None if last["type"] == "session" else last["id"]}
        self._append(type=kind, **links | fields)


PLAYERS = {player.name: player for player in (ClaudeCode, Codex, Pi)}
