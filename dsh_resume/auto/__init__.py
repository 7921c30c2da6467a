"""Holds only `daemon.worker`, which a daemon of release 0.1.0 starts by name. The code is in `autosave`."""
