"""`segkit serve`: the socket, and waitress behind it."""

import logging
import os
import socket
import sys
from pathlib import Path
from typing import Any

import waitress

from segkit.core.errors import InputError
from segkit.inference.loading import ModelLike, load
from segkit.runtime.console import say
from segkit.serving.answers import ServedModel
from segkit.serving.app import create_app
from segkit.serving.hosts import Hosts
from segkit.serving.uploads import MAX_UPLOAD_BYTES

MAX_CONNECTIONS = 64
"""Each may hold an upload in memory. Further clients wait."""


def serve(model: ModelLike, *, host: str = "127.0.0.1", port: int = 8000, **options: Any) -> None:
    """Answer a browser and other HTTP clients with a model's predictions, until Ctrl-C.

    Args:
        model: As for `load`.
        host: The address to listen on. Only this machine can reach the default. There is no password.
        port: With 0, any that is free.
        **options: As for `load`, such as `device` and `flip`.
    """
    with _listen(host, port) as listener:  # first, since a model takes seconds to load
        address, port = listener.getsockname()[:2]
        hosts = Hosts(given=host, address=address)
        served = ServedModel(load(model, **options), _name_of(model))
        server = waitress.create_server(
            create_app(served, hosts),
            sockets=[listener],
            connection_limit=MAX_CONNECTIONS,
            # Up to here the app refuses an upload, with a remedy. Beyond, waitress does not even read it.
            max_request_body_size=2 * MAX_UPLOAD_BYTES,
            # Over these sizes, waitress would keep a request or an answer in a temporary file.
            inbuf_overflow=sys.maxsize,
            outbuf_overflow=sys.maxsize,
        )
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of every request that has to wait
        if not hosts.is_loopback:
            say("Anyone who can reach this machine can use the model: there is no password, and no encryption.")
        say(f"Serving {served.name} at {hosts.url(port)} until Ctrl-C.")
        server.run()


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"--port {port} is no port. Give a number from 1 to 65535, or 0 for any that is free.")
    if not host:  # a socket would take it for every address
        raise InputError("--host is empty. Leave it out, or give 0.0.0.0 to let other machines in.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Give another --port (0 takes any that is free), "
            "or as --host an address of this machine."
        ) from None


def _name_of(model: ModelLike) -> str:
    """Without its folders, which are no business of a client's."""
    return Path(model).expanduser().resolve().name if isinstance(model, str | os.PathLike) else type(model).__name__
