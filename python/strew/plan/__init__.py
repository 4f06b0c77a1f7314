"""Finds the layout in which a model of transformers trains or serves fastest on some GPUs."""
