"""What every other layer shares: errors, options, registries, specs and batches."""
