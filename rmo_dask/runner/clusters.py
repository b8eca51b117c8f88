"""Connecting to a Dask cluster, and saying plainly when it cannot do the work."""

import logging
import os
import re
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from typing import Any

from distributed import Client, KilledWorker, Security
from distributed.comm import CommClosedError
from distributed.comm.addressing import get_address_host_port
from distributed.scheduler import NoWorkerError
from distributed.utils import silence_logging_cmgr
from distributed.versions import VersionMismatchWarning

from rmo_dask.cube.workers import check_software
from rmo_dask.runtime.errors import InputError, SetupError, counted

WAIT = 10.0  # seconds, for a scheduler that should be running already


@contextmanager
def connect(
    address: str, *, security: Security | None = None, workers: int = 1, wait: float | None = None
) -> Iterator[Client]:
    """Run every graph in the block on the scheduler at `address`.

    Without `security`, a tls:// address uses the certificates in Dask's configuration.
    """
    wait = _default_wait() if wait is None else wait
    address = checked_address(address, security or Security())
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", VersionMismatchWarning)  # `working` names what matters
            client = Client(address, security=security, timeout=wait)
    except (OSError, ImportError) as error:
        cause = str(error.__cause__ or error).rpartition(">: ")[2].rstrip(".")
        raise SetupError(
            f"Cannot reach a Dask scheduler at {address}: {cause}. Check the address, that "
            "`dask scheduler` is running there, and whether it uses TLS."
        ) from error
    with working(client, workers, wait, f"Start them with: dask worker {address}"):
        yield client


@contextmanager
def working(client: Client, workers: int, wait: float, advice: str) -> Iterator[None]:
    """Check the workers before the block, explain their loss in it, and close the client."""
    address = client.scheduler.address
    with ExitStack() as quiet, client:
        try:
            _wait_for(client, workers, wait, advice)
            check_software(client)
            yield
        except KilledWorker as error:
            raise SetupError(
                f"One task killed {counted(error.allowed_failures + 1, 'worker')} in turn, the "
                f"last at {error.last_worker.address}. They probably ran out of memory: see their "
                "logs, and give each more memory or fewer threads."
            ) from error
        except NoWorkerError as error:
            raise SetupError(
                f"Every worker of {address} has gone, and none came back. They may have reached "
                "a limit on time or memory."
            ) from error
        except (CancelledError, CommClosedError) as error:
            # Closing cuts short the client's attempt to reconnect, which it logs as a traceback.
            quiet.enter_context(silence_logging_cmgr(logging.CRITICAL))
            raise SetupError(
                f"The scheduler at {address} went away, or cancelled the work. Run this again."
            ) from error


def checked_address(address: str, security: Security) -> str:
    """The address with its protocol. One with none is TLS if there is a certificate."""
    files = security.get_tls_config_for_role("client")
    certified = bool(files["ca_file"] and files["cert"])
    full = address if "://" in address else f"{'tls' if certified else 'tcp'}://{address}"
    if "@" in full:
        raise InputError("A scheduler's address takes no password. Use TLS certificates.")
    try:
        host, port = get_address_host_port(full, strict=True)
    except (ValueError, NotImplementedError):
        host, port = "", 0
    if not host or not 0 < port < 2**16:
        raise InputError(f'"{address}" is not a scheduler\'s address, such as tcp://host:8786.')
    if full.startswith("tls://") and not certified:
        raise InputError(
            f"{full} needs certificates. Set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, "
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY"
            ", or tls_ca, tls_cert and tls_key in a job's [cluster]."
        )
    if full.startswith("tcp://") and security.require_encryption:
        raise InputError(f"{full} is not encrypted, but TLS is asked for. Use tls://.")
    if full.startswith("tls://"):
        _check_certificates(security)
    return full


def _check_certificates(security: Security) -> None:
    try:
        security.get_connection_args("client")
    except OSError as error:
        # Not the values: Dask takes a key's own text in place of its file.
        raise InputError(
            f"Cannot load the TLS authority, certificate and key: {error.strerror}. "
            "Check that each names a PEM file, and that the key is the certificate's."
        ) from error


def _wait_for(client: Any, workers: int, wait: float, advice: str) -> None:
    try:
        client.wait_for_workers(workers, timeout=wait)
    except TimeoutError as error:
        found = len(client.nthreads())
        held = f"only {found} of {workers} workers" if found else "no workers"
        raise SetupError(
            f"The scheduler at {client.scheduler.address} has {held} after {wait:g} s. {advice}"
        ) from error


def _default_wait() -> float:
    text = os.environ.get("RMO_CLUSTER_WAIT")
    if text and not (re.fullmatch(r"\d*\.?\d+", text) and float(text)):
        raise InputError(f'RMO_CLUSTER_WAIT is "{text}", which is not a number of seconds.')
    return float(text) if text else WAIT
