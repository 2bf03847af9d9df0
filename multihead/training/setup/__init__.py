"""The stages from a trainer's parts to a run that can start."""
