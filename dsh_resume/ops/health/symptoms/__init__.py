"""What a diagnosis looks for in one session: damage, loops, and how the last turn ended."""
