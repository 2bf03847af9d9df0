"""Code that runs at the events of a training run."""
