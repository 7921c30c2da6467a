"""Strict stand-ins for four model APIs.

`anthropic`, `responses`, `chat` and `gemini` each have the same pure functions:

- `problems(body)`: why the provider would refuse the request; empty if it would not.
- `items(body)`, `tools(body)`: the request in neutral terms.
- `events(body, reply, tokens)`: a scripted reply as a stream.
- `error(status, message)`, `overflow(tokens, window)`: failures in the provider's shape.

The rules follow the providers' publicly reported errors. They have not been checked against the live services.
"""

from tests.conformance.mocks.common import Reply
from tests.conformance.mocks.server import MockModel

__all__ = ["MockModel", "Reply"]
