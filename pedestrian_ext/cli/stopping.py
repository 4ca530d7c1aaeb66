"""Makes every way of stopping a long command act as Ctrl-C does."""

import os
import signal
import threading
import time


def interrupt_when_stopped(through_mim: bool) -> None:
    """mim does not pass SIGTERM on, so stopping it would leave the command going unseen."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if through_mim:
        threading.Thread(target=_stop_with_parent, args=[os.getppid()], daemon=True).start()


def _stop_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    signal.raise_signal(signal.SIGTERM)
