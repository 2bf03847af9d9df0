"""Writes predictions as JSONL, CSV, TSV or CoNLL. A writer goes by the shape of an answer, never by its task's kind."""

from multihead.inference.outputs.opening import open_output

__all__ = ["open_output"]
