"""Keeps sessions without being asked: the daemon and the hooks. A hook imports this package, so it holds nothing."""
