"""The HTTP server behind `multihead serve`."""
