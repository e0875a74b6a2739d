"""The node agent. `sequence` decides from facts alone, and `loop` gathers the facts and acts."""
