"""Defines the handoff note: its fields, its file format and its wording. Nothing here touches the disk or the clock."""
