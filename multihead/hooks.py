"""The built-in hooks, and what a hook of one's own needs."""

from multihead.core.lazy import lazy_exports
from multihead.training.hooks import __all__ as _names

__getattr__, __dir__, __all__ = lazy_exports(__name__, dict.fromkeys(_names, "multihead.training.hooks"))
