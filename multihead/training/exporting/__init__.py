"""`mh.export`. It lies beside training because it needs Paddle, and finds the run's own data again."""

from multihead.training.exporting.run import Export, export

__all__ = ["Export", "export"]
