"""The files of a pretrained checkpoint: where they lie, and how their weights are named and stored."""
