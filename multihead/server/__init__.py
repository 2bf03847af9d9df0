"""The HTTP server behind `multihead serve`. Its limits are here, where reading them imports nothing heavy."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Each has a flag of its name. `max_queue` counts the requests that are accepted and not yet answered.

    A connection is stalled while the server waits for its client: to send a request, or to read an answer.
    """

    max_body_bytes: int = 1 << 20
    max_inputs: int = 1000
    max_characters: int = 20_000
    max_top_k: int = 50
    max_response_bytes: int = 64 << 20
    max_queue: int = 256
    batch_size: int = 64
    max_stall_seconds: float = 30.0
    max_stalled: int = 512
