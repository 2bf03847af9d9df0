"""Paddle, set up once for everything that computes, and the paths that an encoder runs on."""

from multihead.engine.setup import paddle

__all__ = ["paddle"]
