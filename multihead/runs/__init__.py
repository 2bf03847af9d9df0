"""A run's folder: the files in it, its checkpoints' state, and the fingerprints that they hold."""
