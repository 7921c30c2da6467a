"""The adapters by capability, so that one joins the offline suites by being registered."""

from dsh_resume.ir import Report
from dsh_resume.sdk.registry import installed_adapters

ADAPTERS = installed_adapters(Report())


def capable(*capabilities):
    """The names of the adapters that declare all of these."""
    return [name for name, kind in ADAPTERS.items() if kind.capabilities.issuperset(capabilities)]


def needs(node):
    """The capabilities in a test's `needs` marks."""
    return [capability for mark in node.iter_markers("needs") for capability in mark.args]
