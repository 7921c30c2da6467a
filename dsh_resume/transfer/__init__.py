"""Snapshots on their way between stores: records, bundles, encryption and remotes."""
