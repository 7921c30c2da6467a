"""Export and import, and the screening of all that leaves the machine."""
