"""Paddle, set up once for everything that computes, and the backends that an encoder runs on."""

from multihead.engine.setup import paddle

__all__ = ["paddle"]
