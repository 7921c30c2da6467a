"""Invokes Synapse's own graph with input `None`, which runs whatever is due: synapse_graph.py THREAD."""

import sys

from synapse.app.agent import build_coding_agent
from synapse.settings import load_settings

if __name__ == "__main__":
    graph = build_coding_agent(load_settings(), load_mcp=False)
    graph._coding_async_runtime.run(graph.ainvoke(None, {"configurable": {"thread_id": sys.argv[1]}}))
