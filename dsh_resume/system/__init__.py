"""What depends on the operating system: files, spools, locks, processes and shells."""
