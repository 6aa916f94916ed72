"""`hushql serve`: the HTTP door on uvicorn, the Postgres door, and sealing on schedule."""

import ipaddress
import logging
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from chunks.home import Home
from chunks.seal import seal
from chunks.spark import commands as on_spark
from gateway.dataset import Dataset
from gateway.http import create_app
from gateway.listening import http_server, listen, signals_stop, url_of
from gateway.postgres.server import serving_postgres
from gateway.rounds.leading import leading
from gateway.web.replies import log, log_unexpected
from policy.errors import HushqlError

SEAL_EVERY_SECONDS = 60.0


def serve(
    home_path: Path | str,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    pg_port: int | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    spark: str | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT, then finish the queries that are running. Port 0 picks a free one."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    stopping = threading.Event()
    with (
        Dataset.open(Path(home_path), keep_hot=True, spark=spark) as dataset,
        listen(host, port) as listener,
        leading(dataset.home, create_app(dataset, stopping)) as app,
    ):
        server = http_server(app, stopping, tls_cert, tls_key)
        with signals_stop(server), ExitStack() as running:
            pg_listener = None
            if pg_port is not None:
                pg_listener = running.enter_context(listen(host, pg_port, "--pg-port"))
                running.enter_context(
                    serving_postgres(dataset, pg_listener, tls_cert, tls_key, stopping=stopping)
                )
            running.enter_context(sealing_on_schedule(dataset.home, spark=dataset.engine.spark))
            _announce(listener, pg_listener, tls=tls_cert is not None)
            server.run([listener])


@contextmanager
def sealing_on_schedule(
    home: Home, every: float = SEAL_EVERY_SECONDS, spark: object = None
) -> Iterator[None]:
    """Seal what is due, at once and then at intervals. Leaving waits for a seal that is under way."""
    done = threading.Event()

    def keep_sealing() -> None:
        while True:
            try:
                # The report holds exact figures, so it stays out of the log.
                report = on_spark.seal(home, spark, by_hand=False) if spark else seal(home, by_hand=False)
                if report.changed:
                    log.info("Sealed the chunks that were due.")
            except HushqlError as error:
                log.error("Sealing failed, and will be tried again: %s %s", error.message, error.hint)
            except Exception as error:
                log_unexpected("Sealing will be tried again. It failed", error)
            if done.wait(every):
                return

    thread = threading.Thread(target=keep_sealing, name="sealer")
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _announce(listener: socket.socket, pg_listener: socket.socket | None, tls: bool) -> None:
    host, url = listener.getsockname()[0], url_of(listener, tls)
    print(f"hushql is serving {url} (console at /, API reference at /docs)", file=sys.stderr, flush=True)
    if pg_listener:
        address = f"{f'[{host}]' if ':' in host else host}:{pg_listener.getsockname()[1]}"
        print(f"hushql is serving postgresql://ANALYST@{address}/hushql", file=sys.stderr, flush=True)
    if not tls and not ipaddress.ip_address(host).is_loopback:
        log.warning("Without TLS, tokens and answers cross the network in the clear.")
