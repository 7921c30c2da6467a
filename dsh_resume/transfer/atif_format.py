"""Declares ATIF, the Agent Trajectory Interchange Format of Harbor, as far as we write and read it.

What ATIF has no field for, but an import can use, is under the key `dsh` in an `extra`.
"""

from typing import Any, Literal

from msgspec import Struct

from dsh_resume.ir import Action

VERSION = "ATIF-v1.7"
"""The oldest version that has all the fields which we write."""

NEWEST_MINOR = 8
"""The newest version 1 that we know."""

COMPACTION = {"type": "compaction", "boundary": "replace"}
"""The `context_management` of a step whose observation replaces all that came before."""

Extra = dict[str, Any] | None


class _Fields(Struct, omit_defaults=True):
    pass


class Ours(_Fields):
    """A trajectory has a `title` and a `cwd`; a call has the rest, except `context`, which marks a system step."""

    title: str | None = None
    cwd: str | None = None
    action: Action | None = None
    namespace: str | None = None
    free_text: bool = False
    context: bool = False


class Media(_Fields):
    media_type: str
    path: str


class ContentPart(_Fields):
    type: str
    text: str | None = None
    source: Media | None = None


Message = str | list[ContentPart]


class Call(_Fields):
    tool_call_id: str
    function_name: str
    arguments: dict[str, Any]
    extra: Extra = None


class Result(_Fields):
    source_call_id: str | None = None
    content: Message | None = None
    subagent_trajectory_ref: list[Any] | None = None
    extra: Extra = None


class Observation(_Fields):
    results: list[Result]


class Metrics(_Fields):
    """`prompt_tokens` includes the cached ones."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    extra: Extra = None


class Step(_Fields):
    step_id: int
    source: Literal["system", "user", "agent"]
    message: Message
    timestamp: str | None = None
    model_name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[Call] | None = None
    observation: Observation | None = None
    metrics: Metrics | None = None
    extra: Extra = None


class Agent(_Fields):
    name: str
    version: str
    model_name: str | None = None
    extra: Extra = None


class Trajectory(_Fields):
    agent: Agent
    steps: list[Step]
    session_id: str | None = None
    trajectory_id: str | None = None
    continued_trajectory_ref: str | None = None
    subagent_trajectories: list[Any] | None = None
    extra: Extra = None
