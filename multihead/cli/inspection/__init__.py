"""What `multihead inspect` shows: a config's examples, a summary of them, and their batches."""
