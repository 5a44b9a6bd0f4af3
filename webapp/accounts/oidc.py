"""Single sign-on with OpenID Connect: the authorization code flow, with PKCE and a nonce.

An account is matched by issuer and subject only. A name or an email address can be changed or
reassigned at the provider, so neither ever links an identity to an existing account.
"""

import hashlib
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from classifier_core.errors import PatchlensError
from webapp.accounts import provider_access, sessions, totp
from webapp.accounts.models import Role, User
from webapp.audit.services import record_event
from webapp.integrations import OidcSettings

logger = logging.getLogger(__name__)

PROVIDER_TIMEOUT_SECONDS = 10
Claims = Mapping[str, Any]


class SingleSignOnError(PatchlensError):
    """A sign-in is refused. The message is for the user."""


def redirect_to_provider(request: HttpRequest, **parameters: str) -> HttpResponse:
    callback_url = request.build_absolute_uri(reverse("accounts:oidc_callback"))
    with _open_client() as client:
        return client.authorize_redirect(request, callback_url, **parameters)


def fetch_claims(request: HttpRequest) -> Claims:
    """Redeem the code of the callback ``request``, and return the verified claims."""
    with _open_client() as client:
        options = {
            "iss": {"essential": True, "value": client.server_metadata["issuer"]},
            "aud": {"essential": True, "value": _get_oidc_settings().client_id},
        }
        token = client.authorize_access_token(request, claims_options=options)
        # Authlib's verified ID token. Without one, this key would be the provider's raw JSON.
        if "id_token" not in token:
            raise ValueError("The token response has no id_token.")
        claims = token["userinfo"]
        is_complete = _get_groups(claims) and "preferred_username" in claims
        if not is_complete and "userinfo_endpoint" in client.server_metadata:
            # Authlib checks that both have the same subject.
            return {**client.userinfo(token=token), **claims}
        return claims


def _get_oidc_settings() -> OidcSettings:
    if settings.OIDC is None:
        raise SingleSignOnError("Single sign-on is not set up on this site.")
    return settings.OIDC


@contextmanager
def _open_client() -> Iterator[Any]:
    """Yield Authlib's client, and convert any failure of the exchange to SingleSignOnError."""
    from authlib.integrations.django_client import OAuth

    provider = _get_oidc_settings()
    issuer = provider.issuer.rstrip("/")
    client = OAuth().register(
        "provider",
        client_id=provider.client_id,
        client_secret=provider.client_secret,
        server_metadata_url=f"{issuer}/.well-known/openid-configuration",
        client_kwargs={
            "scope": provider.scopes,
            "code_challenge_method": "S256",
            "default_timeout": PROVIDER_TIMEOUT_SECONDS,
        },
    )
    try:
        if client.load_server_metadata()["issuer"].rstrip("/") != issuer:
            raise SingleSignOnError(
                "The provider's issuer differs from PATCHLENS_OIDC_ISSUER. Tell an admin."
            )
        yield client
    except SingleSignOnError:
        raise
    except Exception as error:  # a malformed response raises nearly any type
        reason = type(error).__name__
        logger.warning("Single sign-on failed", exc_info=error)
        raise SingleSignOnError(
            f"Single sign-on did not complete ({reason}). Try again. If it persists, tell an admin."
        ) from None


def synchronize_user(claims: Claims, local_user: User | None = None) -> User:
    """Return the user of ``claims``, created or updated from them.

    ``local_user`` has asked for the link, and loses their password and second factor.
    """
    identity = hashlib.sha256(f"{claims['iss']}\n{claims['sub']}".encode()).hexdigest()
    user = User.objects.filter(oidc_identity=identity).first()
    if user and local_user:
        raise SingleSignOnError("That identity already belongs to another account of this site.")
    if (role := _select_role(claims)) is None:
        if user:
            provider_access.suspend_access(user)
        raise SingleSignOnError(
            "You are in no group that may use this site. Ask your IT department."
        )
    with transaction.atomic():
        if local_user:
            _link_identity(local_user, identity)
        user = local_user or user or _create_user(claims, identity, role)
        _update_user(user, claims, role)
    return user


def _link_identity(user: User, identity: str) -> None:
    user.oidc_identity = identity
    user.set_unusable_password()
    totp.disable_totp(user, user)
    sessions.delete_sessions(user)
    record_event(user, "user.single_sign_on_linked", user)


def _update_user(user: User, claims: Claims, role: Role) -> None:
    if not user.is_active:
        raise SingleSignOnError("Your account is deactivated. Ask an admin.")
    if user.role != role:
        user.role = role
        record_event(None, "user.role_changed", user, role=role, single_sign_on=True)
    if not user.email and claims.get("email_verified", True) is True:
        with suppress(ValidationError):
            validate_email(email := str(claims.get("email")))
            user.email = email if len(email) <= 254 else ""
    user.save(update_fields=["oidc_identity", "password", "role", "email"])


def _get_groups(claims: Claims) -> set[str]:
    """Return the groups claim. Its name may be a dotted path, such as ``realm_access.roles``."""
    name = _get_oidc_settings().groups_claim
    value: Any = claims
    for key in [name] if name in claims else name.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    groups = value if isinstance(value, list) else [value]
    return {group for group in groups if isinstance(group, str)}


def _select_role(claims: Claims) -> Role | None:
    """Return the most privileged role that one of the user's groups has."""
    groups = _get_groups(claims)
    for role, role_groups in _get_oidc_settings().groups_by_role.items():
        if groups & role_groups:
            return Role(role)
    return None


def _create_user(claims: Claims, identity: str, role: Role) -> User:
    name = str(claims.get("preferred_username") or claims.get("email") or claims["sub"])
    name = "".join(each if each.isalnum() or each in "@.+-" else "_" for each in name)[:150]
    user = User(username=name, role=role, oidc_identity=identity)
    user.set_unusable_password()
    try:
        user.full_clean()
    except ValidationError:
        raise SingleSignOnError(
            f"An account named {name} already exists. If it is yours, sign in with its password, "
            "and switch it to single sign-on under your account. Otherwise, ask an admin."
        ) from None
    user.save()
    record_event(None, "user.created", user, role=role, single_sign_on=True)
    return user
