"""The machine's side of the environment layer: the project folder and its repository."""
