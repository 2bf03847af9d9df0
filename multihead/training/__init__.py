"""Plans, feeds and runs training."""
