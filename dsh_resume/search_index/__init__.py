"""The search index: a cache of the snapshots' text that can be deleted at any time. It knows no store and no agent."""
