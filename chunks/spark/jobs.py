"""Lets one thread stop the Spark jobs that another has started."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from chunks.spark.cluster import Spark


class Jobs:
    def __init__(self, spark: Spark) -> None:
        self._tag = secrets.token_hex(8)
        if hasattr(spark, "_jsc"):  # A classic session's own tags are unknown to its other threads.
            context = spark.sparkContext
            self._add, self._remove = context.addJobTag, context.removeJobTag
            self._stop = context.cancelJobsWithTag
        else:
            self._add, self._remove, self._stop = spark.addTag, spark.removeTag, spark.interruptTag

    @contextmanager
    def started_here(self) -> Iterator[None]:
        self._add(self._tag)
        try:
            yield
        finally:
            self._remove(self._tag)

    def stop(self) -> None:
        self._stop(self._tag)
