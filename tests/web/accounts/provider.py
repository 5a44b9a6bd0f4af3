"""An OpenID Connect provider on loopback: Django OAuth Toolkit, in a process of its own.

Usage: provider.py REDIRECT_URI. It prints its issuer. In place of a sign-in page,
the query parameters ``subject`` and ``claims`` of an authorization request identify the user.
"""

import json
import sys
from wsgiref.simple_server import make_server

import django
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application

claims_by_subject = {}


def authenticate_from_query(get_response):
    def handle_request(request):
        if subject := request.GET.get("subject"):
            request.user, _ = User.objects.get_or_create(pk=subject, username=subject)
            claims_by_subject[int(subject)] = json.loads(request.GET["claims"])
            # This user counts as just authenticated, which is what prompt=login asks for.
            request.GET = request.GET.copy()
            request.GET.pop("prompt", None)
        return get_response(request)

    return handle_request


if __name__ == "__main__":
    private_key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    applications = ["auth", "contenttypes", "oauth2_provider"]
    settings.configure(
        SECRET_KEY="provider",
        ALLOWED_HOSTS=["127.0.0.1"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
        MIGRATION_MODULES=dict.fromkeys(applications),
        MIDDLEWARE=["__main__.authenticate_from_query"],
        ROOT_URLCONF="__main__",
        OAUTH2_PROVIDER={
            "OIDC_ENABLED": True,
            "OIDC_RSA_PRIVATE_KEY": private_key.decode(),
            "OAUTH2_VALIDATOR_CLASS": "__main__.ClaimsValidator",
            "PKCE_REQUIRED": True,
            "SCOPES": dict.fromkeys(["openid", "profile", "email"], ""),
        },
    )
    django.setup()

    from django.contrib.auth.models import User
    from django.urls import include, path
    from oauth2_provider.models import Application
    from oauth2_provider.oauth2_validators import OAuth2Validator

    class ClaimsValidator(OAuth2Validator):
        oidc_claim_scope = None

        def get_additional_claims(self, request):
            return claims_by_subject[request.user.pk]

    urlpatterns = [path("o/", include("oauth2_provider.urls"))]
    call_command("migrate", run_syncdb=True, verbosity=0)
    Application.objects.create(
        client_id="patchlens",
        client_secret="secret",
        hash_client_secret=False,
        client_type="confidential",
        authorization_grant_type="authorization-code",
        algorithm="RS256",
        redirect_uris=sys.argv[1],
        skip_authorization=True,
    )
    server = make_server("127.0.0.1", 0, get_wsgi_application())
    print(f"http://127.0.0.1:{server.server_port}/o", flush=True)
    server.serve_forever()
