"""The site's listening socket and public origin."""

import errno
import socket
from argparse import ArgumentParser
from contextlib import suppress

from django.conf import settings

from classifier_core.atomic_write import write_atomically
from classifier_core.errors import PatchlensError
from webapp import environment
from webapp.accounts import services

DEFAULT_PORT = 8000
PORT_FILE = "port"


def add_address_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, help=f"default: PATCHLENS_URL's, or {DEFAULT_PORT}")
    parser.add_argument("--host", help="the interface to listen on; default: from PATCHLENS_URL")


def resolve_listen_address(host: str | None, port: int | None) -> tuple[str, int]:
    """Return the host and port to bind, given the optional ``--host`` and ``--port``.

    The default host is loopback, unless PATCHLENS_URL is plain HTTP on another host.
    """
    address = settings.PUBLIC_ADDRESS
    direct_address = address if address and not address.is_secure else None
    host = host or ("0.0.0.0" if direct_address and not direct_address.is_loopback else "127.0.0.1")
    if port is None:
        port = direct_address.port if direct_address else DEFAULT_PORT
    if address is None and host not in environment.LOOPBACK_HOSTS:
        raise PatchlensError(
            f"To listen on {host}, set PATCHLENS_URL to the address that people will open. "
            "See docs/deploy.md."
        )
    if not 0 < port < 65536:
        raise PatchlensError(f"--port must lie between 1 and 65535, not {port}.")
    return host, port


def create_listener(host: str, port: int) -> socket.socket:
    """Bind a TCP socket. Raise ``PatchlensError`` with the cause if that fails."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PatchlensError(f"Port {port} is in use. Choose another with --port.") from None
        raise PatchlensError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None


def record_port(port: int) -> None:
    """Store the port for ``get_origin``."""
    # On a full disk the site must still start, so that an admin can delete data.
    with suppress(OSError):
        write_atomically(settings.DATA_DIR / PORT_FILE, str(port).encode())


def get_origin() -> str:
    """Return the origin for printed links: PATCHLENS_URL, or loopback and the recorded port."""
    if settings.PUBLIC_ADDRESS:
        return settings.PUBLIC_ADDRESS.origin
    port_path = settings.DATA_DIR / PORT_FILE
    port = port_path.read_text(encoding="ascii") if port_path.exists() else DEFAULT_PORT
    return f"http://127.0.0.1:{port}"


def format_startup_message() -> str:
    lines = [f"Patchlens is running at {get_origin()}", f"Its data is in {settings.DATA_DIR}"]
    if services.needs_first_admin():
        link = get_origin() + services.create_setup_path()
        lines += ["", "Open this one-time link to create the first admin:", f"  {link}"]
    return "\n".join(lines)
