"""Defines what is read of the JSON in the rows. One class serves both generations where their fields do not clash."""

from typing import Any

from msgspec import Raw, Struct, field

from dsh_resume.ir import Origin, Usage

IMPORTED = "imported"
"""The provider of a response that another agent's model gave, so that no model takes it for its own."""
ORIGIN_KEY = "dsh-resume"


class Model(Struct, frozen=True):
    provider: str = field(default="", name="providerID")
    name: str = field(default="", name="modelID")
    id: str = ""


class _Cache(Struct):
    read: float = 0
    write: float = 0


class Tokens(Struct):
    input: float = 0
    output: float = 0
    reasoning: float = 0
    cache: _Cache = field(default_factory=_Cache)

    def usage(self) -> Usage | None:
        counts = self.input, self.output + self.reasoning, self.cache.read, self.cache.write
        fresh, output, read, written = (int(count) if 0 < count < 1e12 else 0 for count in counts)
        return Usage(fresh, output, read, written) if any(counts) else None


class Failure(Struct):
    name: str = ""
    type: str = ""
    message: str = ""
    data: dict[str, Any] = {}

    @property
    def is_cancel(self) -> bool:
        return self.name == "MessageAbortedError" or self.type == "aborted"

    @property
    def text(self) -> str:
        return self.message or str(self.data.get("message") or self.name or self.type)


class File(Struct):
    """An attachment, or in version 2 any item of a result."""

    type: str = "file"
    text: str = ""
    mime: str = ""
    url: str = ""
    uri: str = ""
    data: str | None = None
    name: str | None = None
    description: str | None = None
    source: dict[str, Any] | None = None


class State(Struct):
    """A call's arguments and outcome."""

    status: str
    input: Any = None
    output: str = ""
    attachments: list[File] | None = None
    content: list[File] = []
    error: str | Failure = ""
    metadata: dict[str, Any] | None = None
    time: dict[str, Any] = {}


class Part(Struct):
    type: str
    text: str = ""
    synthetic: bool = False
    ignored: bool = False
    prompt: str = ""
    tail_start_id: str | None = None
    id: str = ""
    call_id: str = field(default="", name="callID")
    tool: str = ""
    name: str = ""
    state: State | None = None
    time: dict[str, Any] | None = None
    metadata: Any = None

    @property
    def is_unsent_text(self) -> bool:
        """Whether this is text for the screen alone, such as a line of progress that a killed Kilo leaves behind."""
        is_transient = isinstance(self.metadata, dict) and self.metadata.get("kilocode.lifecycle") == "transient"
        return self.type == "text" and (self.ignored or is_transient)


class Message(Struct):
    role: str = ""
    time: dict[str, Any] = {}
    agent: str | None = None
    mode: str | None = None
    provider: str = field(default="", name="providerID")
    model_id: str = field(default="", name="modelID")
    model: Model | None = None
    parent: str = field(default="", name="parentID")
    tokens: Tokens | None = None
    finish: str | None = None
    error: Failure | None = None
    summary: Any = None
    # The rest is of version 2.
    text: str = ""
    files: list[File] = []
    skills: list[dict[str, Any]] = []
    content: list[Raw] = []
    status: str = ""
    command: str = ""
    output: dict[str, Any] | None = None
    location: dict[str, Any] = {}
    metadata: dict[str, Any] | None = None
    native: dict[str, Any] | None = None

    @property
    def model_name(self) -> str:
        return self.model_id or (self.model.name or self.model.id if self.model else "")

    @property
    def signer(self) -> str:
        """The model as the config names it. The program sends signatures only to the model that made them."""
        return f"{self.provider or (self.model.provider if self.model else '')}/{self.model_name}"


class Revert(Struct):
    message: str = field(name="messageID")
    part: str | None = field(default=None, name="partID")


class Columns(Struct):
    """The columns of any table."""

    id: str = ""
    type: str = ""
    message_id: str = ""
    time_created: Any = None
    data: Raw = Raw()
    payload: Raw = Raw()
    hash: str = ""
    parent_id: str | None = None
    directory: str | None = None
    title: Any = None
    version: str | None = None
    agent: str | None = None
    metadata: Raw = Raw()
    revert: Raw = Raw()


class Line(Struct):
    type: str
    columns: Columns
    blobs: dict[str, str] = {}


class Metadata(Struct):
    origin: Origin = field(name=ORIGIN_KEY)


class Native(Struct):
    """What a node keeps of its message for the writer: the parts as they were, and the model that made them."""

    parts: list[dict[str, Any]]
    signer: str = ""
