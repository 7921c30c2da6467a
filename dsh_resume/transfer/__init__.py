"""Transfers snapshots between stores: their records, bundles, encryption and remotes."""
