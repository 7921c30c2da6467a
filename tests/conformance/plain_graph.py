"""A plain LangGraph application. It runs in an environment of its own: plain_graph.py URL DATABASE THREAD PROMPT."""

import sys
from typing import Annotated, TypedDict

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.prebuilt import ToolNode, tools_condition


class State(TypedDict):
    messages: Annotated[list, add_messages]


@tool
def high_tide(port: str) -> str:
    """Tell when the water is highest in a port."""
    return f"{port} is full at {len(port)} o'clock."


def main(url, database, thread, prompt):
    model = ChatOpenAI(model="mock", base_url=url, api_key="made-up", streaming=True, max_retries=0)
    graph = StateGraph(State)
    graph.add_node("model", lambda state: {"messages": [model.bind_tools([high_tide]).invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([high_tide]))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    given = {"messages": [("user", prompt)]} if prompt else None  # `None` runs whatever is due.
    with SqliteSaver.from_conn_string(database) as saver:
        graph.compile(saver).invoke(given, {"configurable": {"thread_id": thread}})


if __name__ == "__main__":
    main(*sys.argv[1:])
