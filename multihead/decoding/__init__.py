"""From scores to predictions and metrics, in numpy alone."""
