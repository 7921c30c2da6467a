"""`log` and `diff`: how snapshots relate and differ."""
