"""Implements `dsh mcp`, with which a model looks up earlier conversations.

`server` speaks the protocol, and is the only module that imports the MCP SDK. `tools` answers the calls, `scope` says
which sessions they may see, and `pages` divides and labels the answers.
"""
