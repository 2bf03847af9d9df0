"""Holds Ctrl-C and SIGTERM back until the step is done and saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupts:
    def __init__(self) -> None:
        self.caught: int | None = None

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Python gives signals to the main thread alone. The host's handlers come back afterwards."""
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, self._catch) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _catch(self, number: int, _frame: FrameType | None) -> None:
        if self.caught == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C means now
        self.caught = self.caught or number


def exit_for(caught: int) -> BaseException:
    """What the signal would have done."""
    return KeyboardInterrupt() if caught == signal.SIGINT else SystemExit(128 + signal.SIGTERM)
