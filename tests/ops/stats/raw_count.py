"""Counts the agents' files with `json` alone, by the formats' own rules. It imports nothing of the product.

It tells copies apart by other means than the product does: by record and response ids, by Codex's running totals, and
by the time inside a turn's id.
"""

import json
from collections import Counter

_CC_TOKENS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
}
_PI_TOKENS = {"input": "input", "output": "output", "cache_read": "cacheRead", "cache_write": "cacheWrite"}
_CC_NO_PROMPT = (
    *("<command-name>", "<local-command-stdout>", "<bash-input>", "<bash-stdout>", "<task-notification>"),
    "[Request interrupted by user",
)
_CODEX_NO_PROMPT = (
    *("# AGENTS.md instructions", "<environment_context>", "<turn_aborted>", "<subagent_notification>"),
    *("<user_shell_command>", "Another language model started to solve this problem"),
    "<recommended_plugins>",
)


def records(path):
    for line in path.read_bytes().split(b"\n"):
        try:
            yield json.loads(line)
        except ValueError:
            continue


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _cc_is_prompt(content):
    """What is typed during a call can share the line of its result."""
    blocks = [block for block in _blocks(content) if block["type"] != "tool_result"]
    text = "".join(block.get("text", "") for block in blocks).lstrip()
    return bool(blocks) and (text.startswith("<command-name>/goal<") or not text.startswith(_CC_NO_PROMPT))


def cc(path):
    prompts, calls, failed, usage = set(), set(), set(), {}
    beside = [file for file in path.parent.glob("agent-*.jsonl") if next(records(file))["sessionId"] == path.stem]
    for file in (path, *path.with_suffix("").glob("subagents/*.jsonl"), *beside):
        for record in records(file):
            message, attachment = record.get("message"), record.get("attachment", {})
            if record["type"] == "assistant":
                usage[message["id"]] = message.get("usage") or {}  # The last line has the final count.
                calls.update(block["id"] for block in message["content"] if block["type"] == "tool_use")
            elif record["type"] == "progress" and record["data"].get("message", {}).get("type") == "assistant":
                reported = record["data"]["message"]["message"]  # The subagent's own file, if any, is read later.
                usage[reported["id"]] = reported["usage"]
            elif record["type"] == "user":
                failed.update(block["tool_use_id"] for block in _blocks(message["content"]) if block.get("is_error"))
                aside = any(map(record.get, ("isSidechain", "isMeta", "isCompactSummary")))
                if not aside and _cc_is_prompt(message["content"]):
                    prompts.add(record["uuid"])
            elif attachment.get("type") == "queued_command" and _cc_is_prompt(attachment["prompt"]):
                prompts.add(record["uuid"])
    tokens = {name: sum(each.get(key) or 0 for each in usage.values()) for name, key in _CC_TOKENS.items()}
    return Counter(turns=len(prompts), calls=len(calls), failed=len(failed & calls), **tokens)


def codex(path):
    """A fork's copy of its parent ends at the first turn whose id, a UUID of version 7, is later than its own."""
    header, *lines = records(path)
    copying = bool(header["payload"].get("forked_from_id"))
    found, inherited, total = Counter(), Counter(), Counter()
    for line in lines:
        payload = line["payload"]
        kind = payload.get("type")
        if copying and kind == "task_started" and payload["turn_id"] > header["payload"]["id"]:
            copying, inherited = False, total
        if kind == "token_count" and payload["info"]:
            total = Counter(payload["info"]["total_token_usage"])
        if copying or line["type"] != "response_item":
            continue
        found["calls"] += kind in ("function_call", "custom_tool_call", "tool_search_call")
        if kind == "message" and payload["role"] == "user":
            labels = payload.get("internal_chat_message_metadata_passthrough", {}).get("content_item_kinds")
            texts = (part.get("text", "").lstrip() for part in payload["content"])
            typed = [each.startswith("user.") for each in labels or ()]
            found["turns"] += any(typed or (not text.startswith(_CODEX_NO_PROMPT) for text in texts))
    if "subagent" in header["payload"].get("source", ""):
        found["turns"] = 0
    own = total - inherited
    read, written = own["cached_input_tokens"], own["cache_write_input_tokens"]
    fresh = own["input_tokens"] - read - written
    return found + Counter(input=fresh, output=own["output_tokens"], cache_read=read, cache_write=written)


def pi(path):
    found = Counter()
    for record in records(path):
        message = record.get("message", {})
        usage = message.get("usage") or record.get("usage") or {}
        found.update({name: usage.get(key, 0) for name, key in _PI_TOKENS.items()})
        found["turns"] += message.get("role") == "user"
        found["failed"] += bool(message.get("isError"))
        if message.get("role") == "assistant" and message.get("stopReason") not in ("error", "aborted"):
            found["calls"] += sum(block["type"] == "toolCall" for block in message["content"])
    return found


def count(corpus):
    """Count by agent. A subagent's file counts with its session."""
    totals = {}
    for agent, count_one in (("cc", cc), ("codex", codex), ("pi", pi)):
        files = (path for path in (corpus / agent).rglob("*.jsonl") if not path.name.startswith("agent-"))
        counted = [found for path in files if (found := +count_one(path))]
        totals[agent] = sum(counted, Counter(sessions=sum(bool(found["turns"]) for found in counted)))
    return totals
