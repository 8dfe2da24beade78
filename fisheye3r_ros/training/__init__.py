"""Procedural scenes, their renderer, and the training of the `compact` backbone."""
