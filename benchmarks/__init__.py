"""Measures speed, memory and size, each as a ratio within one run. See docs/benchmarks.md."""
