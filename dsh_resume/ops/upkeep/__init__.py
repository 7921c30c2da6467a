"""`verify`, `gc`, `forget` and `tidy`."""
