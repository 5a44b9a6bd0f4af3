"""Django's settings. Each environment variable is described in docs/configuration.md."""

import logging
from datetime import timedelta
from pathlib import Path
from typing import Any

from csp.constants import NONE, SELF

from webapp import environment, integrations

_package = Path(__file__).resolve().parent
# A wheel carries templates and static files inside the package; a checkout has them at its root.
ASSETS_DIR = _package / "_assets" if (_package / "_assets").is_dir() else _package.parent
DATA_DIR = environment.get_data_directory()
SECRET_KEY = environment.load_secret_key(DATA_DIR)
DEBUG = environment.read_flag("PATCHLENS_DEBUG")

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "django_htmx",
    "ninja",
    "webapp.accounts",
    "webapp.audit",
    "webapp.notifications",
    "webapp.jobs",
    "webapp.launcher",
    "webapp.uploads",
    "webapp.datasets",
    "webapp.labelling",
    "webapp.runs",
    "webapp.experiments",
    "webapp.registry",
    "webapp.erasure",
    "webapp.predictions",
    "webapp.contributions",
    "webapp.adaptation",
    "webapp.administration",
    "webapp.api",
]
MIDDLEWARE = [
    "webapp.failures.convert_api_errors",
    "django.middleware.security.SecurityMiddleware",
    "csp.middleware.CSPMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "webapp.middleware.add_cache_control",
    "webapp.middleware.add_byte_order_mark",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "webapp.middleware.refresh_session_expiry",
    "webapp.failures.FailureMiddleware",
    "webapp.middleware.apply_memory_budget",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "webapp.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]
# Messages name cases and files, so they stay on the server and out of cookies.
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"
LANGUAGE_CODE = "en-gb"
USE_I18N = False
TIME_ZONE = environment.read_time_zone()

# Files

STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS_DIR / "static"]
WHITENOISE_USE_FINDERS = True
MAX_UPLOAD_BYTES = environment.read_positive_integer("PATCHLENS_MAX_UPLOAD_GB", 50) * 10**9
CACHE_BYTES = environment.read_positive_integer("PATCHLENS_CACHE_GB", 20) * 10**9
DATA_UPLOAD_MAX_NUMBER_FILES = 1000
FILE_UPLOAD_PERMISSIONS = 0o600

# Database and broker

DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
_database: Any = {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA_DIR / "patchlens.sqlite3"}
if _postgresql := environment.read_database_url():
    _database = _postgresql
    _database["PASSWORD"] = environment.read_string(
        "DATABASE_PASSWORD", _database.get("PASSWORD", "")
    )
    _database["OPTIONS"] = {
        "connect_timeout": 5,
        # Notice a server that vanished without closing the connection.
        "keepalives_idle": 10,
        "tcp_user_timeout": 30_000,
        # A process that stalls inside a transaction would hold its job's lock indefinitely.
        "options": "-c idle_in_transaction_session_timeout=45s",
        **_database.get("OPTIONS", {}),
    }
else:
    _database["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
        # secure_delete overwrites what a user deletes, which would otherwise stay in free pages.
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA secure_delete=ON",
    }
DATABASES = {"default": {**_database, "CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}}

BROKER_FILE = DATA_DIR / "broker.sqlite3"
# The default selects only the transport and the dialect: webapp/celery.py opens BROKER_FILE.
BROKER_URL = environment.read_redis_url() or "sqla+sqlite:///embedded"
WORKER_TIMEOUT = timedelta(
    seconds=environment.read_positive_integer("PATCHLENS_WORKER_TIMEOUT_SECONDS", 30)
)
# Child processes read these later. Checked here, a bad value is reported once and at start-up.
environment.read_flag("PATCHLENS_WARM_UP", default=True)
environment.read_positive_integer("PATCHLENS_THREADS", 1)
environment.read_positive_integer("PATCHLENS_WORKER_IDLE_SECONDS", 20)

# Signing in

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
]
_validators = "django.contrib.auth.password_validation"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"{_validators}.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": f"{_validators}.UserAttributeSimilarityValidator"},
    {"NAME": f"{_validators}.CommonPasswordValidator"},
    {"NAME": f"{_validators}.NumericPasswordValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "accounts:sign_in"
LOGIN_REDIRECT_URL = "home"
SESSION_COOKIE_NAME = "patchlens_session"
SESSION_COOKIE_AGE = 60 * environment.read_positive_integer("PATCHLENS_IDLE_MINUTES", 30)
SESSION_EXPIRE_AT_BROWSER_CLOSE = True

OIDC = integrations.read_oidc_settings()

CSRF_FAILURE_VIEW = "webapp.accounts.expiry.handle_csrf_failure"

AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
# A hospital shares one address, so a lockout applies to a username and address pair.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_LOCKOUT_TEMPLATE = "accounts/locked.html"
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_DISABLE_ACCESS_LOG = True
# A failed sign-in stores its parameters, and `next` can hold a search for a patient.
AXES_SENSITIVE_PARAMETERS = ["username", "ip_address", "next"]

# Monitoring and backups

SMTP = integrations.read_smtp_settings()
METRICS_TOKEN = integrations.read_metrics_token()
BACKUP_SCHEDULE = integrations.read_backup_schedule(DATA_DIR)
BACKUP_PUBLIC_KEYS = integrations.read_backup_public_keys()

# The network

PUBLIC_ADDRESS = environment.read_public_address()
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
if PUBLIC_ADDRESS:
    _host = PUBLIC_ADDRESS.host
    ALLOWED_HOSTS.append(f"[{_host}]" if ":" in _host else _host)
    CSRF_TRUSTED_ORIGINS = [PUBLIC_ADDRESS.origin]
if PUBLIC_ADDRESS and PUBLIC_ADDRESS.is_secure:
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_SSL_HOST = PUBLIC_ADDRESS.origin.removeprefix("https://")
    SECURE_REDIRECT_EXEMPT = [r"^healthz$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": [SELF],
        "img-src": [SELF, "blob:", "data:"],
        "object-src": [NONE],
        "base-uri": [NONE],
        "form-action": [SELF],
        "frame-ancestors": [NONE],
    }
}

logging.captureWarnings(True)
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {
            "class": "logging.Formatter" if DEBUG else "webapp.logs.RedactingFormatter",
            "format": "%(asctime)s %(levelname)s %(name)s: %(message)s",
        },
        "message_only": {"format": "%(message)s"},
    },
    "handlers": {
        "console": {"class": "logging.StreamHandler", "formatter": "plain"},
        "json_lines": {"class": "logging.StreamHandler", "formatter": "message_only"},
    },
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "webapp.jobs.outcomes": {
            "level": "INFO" if environment.read_flag("PATCHLENS_LOG_JOBS") else "WARNING",
            "handlers": ["json_lines"],
            "propagate": False,
        },
        # Their warnings quote what a visitor typed, or what a file's header holds.
        "axes": {"level": "ERROR"},
        "django": {"level": "ERROR", "handlers": []},
        "pydicom": {"level": "CRITICAL"},
        "tifffile": {"level": "CRITICAL"},
        # It warns whenever a request waits for a thread, which is ordinary under load.
        "waitress.queue": {"level": "ERROR"},
    },
}
