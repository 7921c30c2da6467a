"""Adapts the threads of Synapse and other LangGraph applications. See docs/agents/synapse.md and langgraph.md."""

from dsh_synapse.langgraph import LangGraph
from dsh_synapse.synapse import Synapse

__all__ = ["LangGraph", "Synapse"]
