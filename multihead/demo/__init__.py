"""The data and the config of `multihead demo`."""
