"""The adapters for Synapse and for other LangGraph applications. See docs/agents/synapse.md and langgraph.md."""

from dsh_synapse.langgraph import LangGraph
from dsh_synapse.synapse import Synapse

__all__ = ["LangGraph", "Synapse"]
