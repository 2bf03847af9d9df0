"""What the server counts, for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    """No label holds anything that a client chose, so the number of series is bounded."""

    def __init__(self, version: str) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict = {"namespace": "multihead", "registry": self.registry}
        Info("model", "The model that is served.", **own).info({"version": version})
        self.requests = Counter("requests", "Requests to the model.", ["route", "status"], **own)
        self.request_seconds = Histogram(
            "request_seconds", "From a request's headers to its answer.", ["route"], buckets=_SECONDS, **own
        )
        self.pass_inputs = Histogram("pass_inputs", "Inputs in a pass.", buckets=[2**n for n in range(9)], **own)
        self.pass_seconds = Histogram("pass_seconds", "The model's time for a pass.", buckets=_SECONDS, **own)
        self.cut_inputs = Counter("cut_inputs", "Inputs that were too long, and were cut.", **own)
        self.queue = Gauge("queue", "Requests that are accepted and not yet answered.", **own)
        self.stalled = Counter("stalled_connections", "Connections that were closed for stalling.", **own)
