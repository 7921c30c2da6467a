"""Indexes the snapshots' text for search, in a cache that can be deleted at any time. It knows no store or agent."""
