"""Several processes that share one piece of work. `world` and `launcher` need no Paddle."""
