"""Saves sessions automatically, through the daemon and the hooks. A hook imports this file, so it holds nothing."""
