"""`doctor` and `repair`."""
