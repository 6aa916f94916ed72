"""`hushql serve`: the HTTP door on uvicorn, the Postgres door, and sealing on schedule."""

import errno
import ipaddress
import logging
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import FrameType

import uvicorn

from chunks.home import Home
from chunks.seal import seal
from gateway.dataset import Dataset
from gateway.http import create_app
from gateway.postgres.server import serving_postgres
from gateway.web.replies import log, log_unexpected
from policy.errors import BadInput, HushqlError

SEAL_EVERY_SECONDS = 60.0
_SHUTDOWN_SECONDS = 120


def serve(
    home_path: Path | str,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    pg_port: int | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT, then finish the queries that are running. Port 0 picks a free one."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    if tls_key and not tls_cert:
        raise BadInput("A TLS key needs its certificate.", "Give both.")
    stopping = threading.Event()
    with Dataset.open(Path(home_path), keep_hot=True) as dataset, _listen(host, port) as listener:
        config = uvicorn.Config(
            create_app(dataset, stopping),
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            lifespan="off",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            ssl_certfile=tls_cert,
            ssl_keyfile=tls_key,
        )
        try:
            config.load()
        except OSError as error:
            raise BadInput(
                f"Can't load the TLS certificate and key: {error.strerror}.",
                "Give a matching pair of PEM files.",
            ) from error
        server = _Server(config, stopping)
        with _signals_stop(server), ExitStack() as running:
            pg_listener = None
            if pg_port is not None:
                pg_listener = running.enter_context(_listen(host, pg_port, "--pg-port"))
                running.enter_context(
                    serving_postgres(dataset, pg_listener, tls_cert, tls_key, stopping=stopping)
                )
            running.enter_context(sealing_on_schedule(dataset.home))
            _announce(listener, pg_listener, tls=tls_cert is not None)
            server.run([listener])


@contextmanager
def sealing_on_schedule(home: Home, every: float = SEAL_EVERY_SECONDS) -> Iterator[None]:
    """Seal what is due, at once and then at intervals. Leaving waits for a seal that is under way."""
    done = threading.Event()

    def keep_sealing() -> None:
        while True:
            try:
                # The report holds exact figures, so it stays out of the log.
                if seal(home, by_hand=False).changed:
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


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stopping: threading.Event) -> None:
        super().__init__(config)
        self._stopping = stopping

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._stopping.set()
        super().handle_exit(sig, frame)


@contextmanager
def _signals_stop(server: _Server) -> Iterator[None]:
    """uvicorn raises its signal again when it is done, which would kill us before we have closed up."""

    def stop(*_: object) -> None:
        server.should_exit = True

    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {sig: signal.signal(sig, stop) for sig in (signal.SIGINT, signal.SIGTERM) if on_main_thread}
    try:
        yield
    finally:
        for sig, handler in before.items():
            signal.signal(sig, handler)


@contextmanager
def _listen(host: str, port: int, flag: str = "--port") -> Iterator[socket.socket]:
    if not 0 <= port <= 65535:
        raise BadInput(
            f"There is no port {port}.", f"Choose a {flag} from 1 to 65535, or 0 for any free one."
        )
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # asyncio turns off Nagle's delay only on a socket that names its protocol.
        listener = socket.socket(family, kind, protocol)
    except (OSError, UnicodeError) as error:
        raise BadInput(
            f"Can't listen on the host {host!r}.", "Give --host an address of this machine."
        ) from error
    with listener:
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            listener.listen(2048)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                hint = f"Stop the program that uses it, or choose another {flag}."
                raise BadInput(f"Port {port} on {host} is already in use.", hint) from error
            message = f"Can't listen on {host}, port {port}: {error.strerror}."
            raise BadInput(message, f"Choose another --host or {flag}.") from error
        yield listener


def _announce(listener: socket.socket, pg_listener: socket.socket | None, tls: bool) -> None:
    host, port = listener.getsockname()[:2]
    url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    print(f"hushql is serving {url} (API reference at /docs)", file=sys.stderr, flush=True)
    if pg_listener:
        address = f"{f'[{host}]' if ':' in host else host}:{pg_listener.getsockname()[1]}"
        print(f"hushql is serving postgresql://ANALYST@{address}/hushql", file=sys.stderr, flush=True)
    if not tls and not ipaddress.ip_address(host).is_loopback:
        log.warning("Without TLS, tokens and answers cross the network in the clear.")
