import gc
import signal
import sys
from argparse import SUPPRESS, ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.urls import reverse

from webapp import environment
from webapp.accounts import site_address
from webapp.backups import startup
from webapp.connection_pool import pool_connections
from webapp.jobs import broker
from webapp.launcher.http_server import serve_application

# Most threads are idle, blocked on a prediction requested with the API's `wait` parameter.
THREADS = 200
#: Also the number of requests that run at once: a waiting request holds no connection.
DATABASE_CONNECTIONS = 32
# waitress buffers a whole request before authentication. Browsers send small chunks.
MAX_REQUEST_BYTES = 8 * 10**9


class Command(BaseCommand):
    help = "Migrate the database and serve the site."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        site_address.add_address_arguments(parser)
        parser.add_argument("--prepared", action="store_true", help=SUPPRESS)

    def handle(self, *args: Any, **options: Any) -> None:
        host, port = site_address.resolve_listen_address(options["host"], options["port"])
        if not options["prepared"]:
            startup.wait_for_database()
            startup.prepare_database()
        startup.configure_temporary_directory()
        application = pool_connections(get_wsgi_application(), DATABASE_CONNECTIONS)
        load_lazy_imports()
        listener = site_address.create_listener(host, port)
        if not options["prepared"]:
            site_address.record_port(port)
            print(site_address.format_startup_message(), flush=True)
        connection.close()
        # Otherwise each full garbage collection scans the objects of every imported module.
        gc.freeze()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        serve_application(
            application,
            sockets=[listener],
            threads=THREADS,
            connection_limit=400,
            recv_bytes=256 * 1024,
            max_request_body_size=min(MAX_REQUEST_BYTES, settings.MAX_UPLOAD_BYTES),
            ident="",
            **_get_proxy_options(),
        )


def load_lazy_imports() -> None:
    """Import the modules that views load lazily, so that the first request is not slow."""
    reverse("home")
    broker.is_reachable()


def _get_proxy_options() -> dict[str, str]:
    """Return waitress's options for trusting a TLS proxy's X-Forwarded headers."""
    if not (settings.PUBLIC_ADDRESS and settings.PUBLIC_ADDRESS.is_secure):
        return {}
    return {
        "trusted_proxy": environment.read_string("PATCHLENS_TRUSTED_PROXY", "127.0.0.1"),
        "trusted_proxy_headers": "x-forwarded-proto x-forwarded-for",
    }
