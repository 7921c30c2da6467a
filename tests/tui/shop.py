"""A made-up session with some of everything, for the tests and the screenshot."""

import json

from tests.support.work import CcSession

SESSION_ID = "6f1d2c3a-8b4e-4f5a-9c6d-7e8f9a0b1c2d"
_BEFORE = """def total(items):
    return sum(round(item.price * item.count, 2) for item in items)
"""
_AFTER = """def total(items):
    exact = sum(Decimal(item.price) * item.count for item in items)
    return exact.quantize(CENT, ROUND_HALF_UP)
"""


def cart_session(dsh):
    session, cart = CcSession(dsh), str(dsh.project / "cart.py")
    session.path.unlink()
    session.id, session.path = SESSION_ID, session.path.with_name(f"{SESSION_ID}.jsonl")
    session.user("Why is the cart total a cent off?")
    session.call("Bash", {"command": "pytest -q tests/test_cart.py"}, "assert 59.98 == 59.97\n1 failed, 11 passed")
    session.assistant("Each line is rounded on its own, so the errors add up.")
    session.user("Fix it, and keep the receipts as they are.")
    thinking = {"type": "thinking", "thinking": "Round once, at the end. Floats must go too.", "signature": "c2ln"}
    session.assistant(thinking, "I will sum in `Decimal` and round once, at the end.")
    session.call("Read", {"file_path": cart}, _BEFORE)
    session.call("Grep", {"pattern": "total\\(", "path": str(dsh.project)}, "receipt.py:14\ncheckout.py:52")
    session.call("Edit", {"file_path": cart, "old_string": _BEFORE, "new_string": _AFTER}, "Edited.")
    session.call("Bash", {"command": "pytest -q"}, "48 passed in 0.61s")
    session.assistant(
        "The total is now exact, and all 48 tests pass. `receipt.py` formats each line itself, so printed receipts "
        "do not change."
    )
    session.turn("Add a test for three items at 19.99", "13 passed", "Added `test_rounds_once`.")
    session.turn("Write the changelog entry", answer="It is under Fixed.")
    with session.path.open("a") as file:
        title = {"type": "custom-title", "customTitle": "Fix the rounding bug in the cart total"}
        file.write(json.dumps(title | {"sessionId": session.id}) + "\n")
    return session
