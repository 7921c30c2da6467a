"""Indexes text in caches that can be deleted at any time. It knows no store or agent.

`database` and `passages` serve `dsh search`, which finds single messages literally. `documents`, `shelf`, `terms` and
`ranking` serve `dsh find`, which ranks whole conversations.
"""
