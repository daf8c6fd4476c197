"""The signals with which a scheduler, or Ctrl-C, stops a job."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Slurm warns of the time limit with whichever is asked for: submitit asks for SIGUSR2, and most scripts for SIGUSR1.
SIGNALS = tuple(number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"))


class Stopped(SystemExit):
    """Ends the process with the status that a shell gives to death by this signal."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.signal = signal.Signals(number)


def on_stop(handler: Callable[[int], object]) -> None:
    for number in SIGNALS:
        signal.signal(number, lambda received, _: handler(received))


def stop(number: int) -> None:
    """Raise `Stopped`, so that loggers are closed. Further signals are ignored, or they would cut that short."""
    on_stop(lambda _: None)
    raise Stopped(number)


@contextmanager
def handling_stops(handler: Callable[[int], object] = stop) -> Iterator[None]:
    """Handle the stop signals with `handler` inside the block, and restore the earlier handlers afterwards."""
    earlier = {number: signal.getsignal(number) for number in SIGNALS}
    on_stop(handler)
    try:
        yield
    finally:
        for number, theirs in earlier.items():
            signal.signal(number, theirs)
