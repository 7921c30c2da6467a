"""Pure steps from a branch of the IR to a history that a given agent and its provider accept.

A pass takes the nodes of one step (a model response with its results, or any other node alone) and returns new ones.
`prepare` runs them in order.
"""
