"""Converts a branch of the IR into a history that a given agent and its provider accept.

A pass takes the nodes of one step (a model response with its results, or any other node alone) and returns new ones.
`pipeline.prepare` runs the passes in order. A node that a pass changes goes through `Node.with_parts`, and so loses its
native record: the writer then builds it as it does a translated one.
"""
