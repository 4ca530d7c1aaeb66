"""Keeps the libraries' warnings off the terminal until there is a log file to put them in."""

import logging
import logging.handlers
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class PendingLog(logging.handlers.MemoryHandler):
    """Holds records while it has no target, and passes them straight on while it has one."""

    def __init__(self) -> None:
        super().__init__(capacity=1)

    @contextmanager
    def sent_to(self, target: logging.Handler) -> Iterator[None]:
        self.setTarget(target)
        self.flush()
        try:
            yield
        finally:
            self.setTarget(None)


pending_log = PendingLog()


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, when a checkpoint cannot be written, not at every line."""


@contextmanager
def log_file(path: Path) -> Iterator[logging.Handler]:
    handler = _LogFile(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    try:
        yield handler
    finally:
        with suppress(OSError):
            handler.close()


def hold_warnings() -> None:
    """For commands, which own the terminal. Call it before the libraries are imported."""
    logging.captureWarnings(True)
    warnings = logging.getLogger("py.warnings")
    warnings.addHandler(pending_log)
    warnings.propagate = False

    from mmengine.logging import MMLogger

    MMLogger.get_current_instance().handlers = [pending_log]
