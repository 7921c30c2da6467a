"""The use cases, and what they share. They take a `Runtime`, return plain values, and print nothing."""
