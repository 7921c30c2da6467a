"""DSH-Resume: version control for coding-agent conversations."""

__version__ = "0.1.0"
