"""`hushql serve`: the HTTP door on uvicorn, the Postgres door, and sealing on schedule."""

import ctypes
import gc
import math
import platform
import sys
import threading
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path

from chunks.sealing.command import seal
from chunks.spark import commands as on_spark
from chunks.store.home import Home
from chunks.store.retention import clock_warning, overdue
from gateway.answering.waiting import longest_request
from gateway.dataset import Dataset
from gateway.doors.background import repeating
from gateway.doors.connections import file_limit
from gateway.doors.following import following
from gateway.doors.http.app import create_app
from gateway.doors.http.replies import log, log_unexpected
from gateway.doors.listening import address_of, http_server, listen, require_tls, signals_stop, url_of
from gateway.doors.metrics import serving_metrics
from gateway.doors.postgres.server import Limits, serving_postgres
from gateway.doors.rounds.leading import leading
from gateway.operations.logs import start_logging
from gateway.owner.publishing import publish_as_declared
from hushql.plain_http import is_loopback
from policy.errors import HushqlError

SEAL_EVERY_SECONDS = 60.0
WATCH_EVERY_SECONDS = 1.0
_OBJECTS_BETWEEN_COLLECTIONS = 5000
"""More than a few requests hold at a time, and far fewer than a command starts with."""
_MALLOC_SETTINGS = {-1: 2**27, -3: 2**25, -8: 1}
"""glibc's M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX: the free bytes that it keeps, the largest such
block, and one store of them for all threads."""


def serve(
    home_path: Path | str,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    pg_port: int | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    behind_proxy: bool = False,
    spark: str | None = None,
    metrics: tuple[str, int] | None = None,
    json_logs: bool = False,
) -> None:
    """Serve until SIGTERM or SIGINT, then finish the queries that are running. Port 0 picks a free one."""
    require_tls(host, tls_cert, behind_proxy)
    start_logging(json_logs)
    _keep_freed_memory()  # Before any thread has a store of its own.
    stopping = threading.Event()
    with (
        Dataset.open(Path(home_path), keep_hot=True, spark=spark) as dataset,
        listen(host, port) as listener,
        leading(dataset, create_app(dataset, stopping)) as app,
    ):
        limits = dataset.home.policy.limits
        grace = math.ceil(longest_request(limits))
        server = http_server(app, stopping, tls_cert, tls_key, grace)
        with signals_stop(server), ExitStack() as running:
            urls = [f"{url_of(listener, tls_cert is not None)} (console at /, API reference at /docs)"]
            if pg_port is not None:
                pg_listener = running.enter_context(listen(host, pg_port, "--pg-port"))
                pg_limits = Limits(shutdown_seconds=grace).within(file_limit())
                running.enter_context(
                    serving_postgres(dataset, pg_listener, tls_cert, tls_key, pg_limits, stopping)
                )
                urls.append(f"postgresql://ANALYST@{address_of(pg_listener)}/hushql")
            metrics_listener = None
            if metrics is not None:
                metrics_listener = running.enter_context(listen(*metrics, "--metrics-port"))
                running.enter_context(serving_metrics(dataset, metrics_listener))
                urls.append(f"{url_of(metrics_listener, tls=False)}/metrics")
            running.enter_context(watching_the_clock(dataset.home))
            running.enter_context(following(dataset, stopping))
            running.enter_context(sealing_on_schedule(dataset.home, spark=dataset.engine.spark))
            say = log.info if json_logs else partial(print, file=sys.stderr, flush=True)
            for url in urls:
                say(f"hushql is serving {url}")
            if metrics_listener and not is_loopback(metrics_listener.getsockname()[0]):
                log.warning("The metrics need no token. Keep analysts and strangers from their port.")
            gc.freeze()  # The libraries' objects live on, and walking them slows every large answer.
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            server.run([listener])


def _keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":  # New pages for each array would take a third of a query's time.
        for setting in _MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(*setting)


def watching_the_clock(home: Home, every: float = WATCH_EVERY_SECONDS) -> AbstractContextManager[None]:
    """Keeps HOME's record of the time fresh, and tells other processes of a jump through it.

    A doubt is logged when it starts, when more rows become overdue, and hourly.
    """
    home.time.watch()
    said: object = None

    def look() -> float:
        nonlocal said
        try:
            time, news = home.time.record(), None
            if time.doubted:
                policy, contents = home.policy, home.contents()
                news = overdue(policy, contents, time), time.shown.hour
                if news != said:
                    log.warning("%s", clock_warning(policy, contents, time))
            elif said:
                log.info("The clock is believed again.")
            said = news
        except HushqlError:
            pass  # HOME can't be read, which the scheduled seal logs.
        except Exception as error:
            log_unexpected("Reading the clock failed", error)
        return every

    return repeating(look, "clock")


def sealing_on_schedule(
    home: Home, every: float = SEAL_EVERY_SECONDS, spark: object = None
) -> AbstractContextManager[None]:
    """Seal what is due, at once and then at intervals. Leaving waits for a seal that is under way."""

    def seal_what_is_due() -> float:
        try:
            # The report holds exact figures, so it stays out of the log.
            report = on_spark.seal(home, spark, by_hand=False) if spark else seal(home, by_hand=False)
            if report.changed:
                log.info("Sealed the chunks that were due.")
                # Only then, or a fault after the charge would spend the budget again every minute.
                published = publish_as_declared(home)
                if published.changed:
                    log.info("Published what the policy asks for.")
                for warning in published.warnings:
                    log.warning("%s", warning)
        except HushqlError as error:
            log.error("Sealing failed, and will be tried again: %s %s", error.message, error.hint)
        except Exception as error:
            log_unexpected("Sealing will be tried again. It failed", error)
        return every

    return repeating(seal_what_is_due, "sealer")
