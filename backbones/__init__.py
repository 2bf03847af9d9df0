"""Pretrained encoders."""

from multihead.core.lazy import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(
    __name__, {"load": "multihead.backbones.loading", "Backbone": "multihead.backbones.base"}
)
