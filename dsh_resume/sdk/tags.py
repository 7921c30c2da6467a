"""Agents wrap reports and a user's own commands in tags that mean nothing to another agent's model."""

from collections.abc import Mapping

from dsh_resume.ir import Text


def untagged(text: str, labels: Mapping[str, str]) -> list[Text]:
    """The text as injected, and then its content with each tag's label in place of that tag.

    Only the outermost pair of each name counts, so markup in the content stays.
    """
    plain = text
    for name, label in labels.items():
        before, opening, rest = plain.partition(f"<{name}>")
        inside, closing, after = rest.rpartition(f"</{name}>")
        if opening and closing:
            inside = inside.strip("\n")
            pieces = (before.rstrip(), inside.strip() and label + inside, after.lstrip("\n"))
            plain = "\n".join(filter(str.strip, pieces))
    return [Text(text)] if plain == text else [Text(text, injected=True), Text(plain)]
