"""The handoff note: its fields, its file format and its wording. Touches no disk and no clock."""
