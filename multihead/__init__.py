"""Train one text encoder for several tasks, and serve them all from one model."""

from multihead.core import machine as _machine  # noqa: F401 (it must see the environment before Paddle changes it)
from multihead.core.lazy import lazy_exports

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        **{name: f"multihead.{name}" for name in ("backbones", "heads", "hooks", "readers")},
        "Trainer": "multihead.training.trainer",
        "MultiHeadTrainer": "multihead.training.trainer",
        "AdamW": "multihead.config.sections",
        "Scheduler": "multihead.core.scheduler",
        "Hook": "multihead.training.hooks.base",
        "get_train_hooks": "multihead.config.settings",
        "load": "multihead.inference.loading",
        "export": "multihead.exporting.run",
        "compare": "multihead.comparing.run",
        "Predictor": "multihead.inference.predictor",
        **dict.fromkeys(
            ("MultiheadError", "ConfigError", "DataError", "SpecError", "CheckpointError", "MultiheadWarning"),
            "multihead.core.errors",
        ),
        # For parts of one's own.
        "Spec": "multihead.core.spec",
        "check_io": "multihead.core.spec",
        "Example": "multihead.core.records",
        "Schema": "multihead.core.records",
        "TaskBatch": "multihead.core.batch",
        "Tokens": "multihead.core.batch",
        "Decoder": "multihead.decoding.base",
        "View": "multihead.decoding.base",
        **{
            f"register_{kind}": "multihead.core.plugins"
            for kind in ("reader", "head", "decoder", "backbone", "op", "hook")
        },
    },
)
