"""Stopping a model's statements once its timeout has passed, or `job.stopping` is set."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Self

from tailrace.engines import StoppedError
from tailrace.errors import WorkError
from tailrace.models.job import Job

_INTERRUPT_EVERY_S = 0.05  # one that falls between two statements is lost


class Timekeeper:
    """One thread watches model after model: starting one costs a tenth of an idle model's time."""

    def __init__(self) -> None:
        self._turns: SimpleQueue[tuple[Job, threading.Event] | None] = SimpleQueue()
        self._interrupting = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._turns.put(None)

    @contextmanager
    def limit(self, job: Job) -> Iterator[None]:
        over = threading.Event()
        try:
            self._turns.put((job, over))
            yield
        except StoppedError:
            if not job.stopping.is_set():  # by somebody at the server, say
                raise WorkError("its statement was cancelled", job.model.place) from None
            raise WorkError(
                f"timed out after {job.model.timeout_s:g}s",
                job.model.place,
                "What was committed stays. Refresh again to go on, or raise the model's timeout.",
            ) from None
        finally:
            with self._interrupting:  # so that none reaches what runs next
                over.set()
            job.stopping.set()

    def _watch(self) -> None:
        for job, over in iter(self._turns.get, None):
            job.stopping.wait(min(job.model.timeout_s, threading.TIMEOUT_MAX))
            job.stopping.set()
            while not over.is_set():
                with self._interrupting:
                    if not over.is_set():
                        job.engines.interrupt()
                over.wait(_INTERRUPT_EVERY_S)
