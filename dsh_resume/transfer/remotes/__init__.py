"""Places that machines share snapshots through. `docs/formats.md` gives the layout."""
