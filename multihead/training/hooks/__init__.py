"""Code that runs at the events of a training run."""

from multihead.core.lazy import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        **dict.fromkeys(("Hook", "Run"), "multihead.training.hooks.base"),
        "get_train_hooks": "multihead.config.settings",
        "StepRecord": "multihead.training.progress",
        "ExamplesPerSecondHook": "multihead.training.hooks.logging",
        "LoggingTensorHook": "multihead.training.hooks.logging",
        "ProfilerHook": "multihead.training.hooks.logging",
        "TensorBoardHook": "multihead.training.hooks.tensorboard",
        **dict.fromkeys(("MLflowHook", "WandbHook"), "multihead.training.hooks.tracking"),
    },
)
