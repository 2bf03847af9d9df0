"""Answers whether some tasks should share a model, by training each alone and all together."""
