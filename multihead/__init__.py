"""Train one text encoder for several tasks, and serve them all from one model."""
