"""The second factor of local accounts: time-based codes (RFC 6238) and recovery codes."""

import hashlib
import secrets
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from classifier_core.errors import PatchlensError
from webapp.accounts.models import RecoveryCode, TotpDevice, User
from webapp.audit.services import record_event

MAX_ATTEMPTS = 5
LOCKOUT_MINUTES = 15
RECOVERY_CODE_COUNT = 10


class LockedOutError(PatchlensError):
    def __init__(self) -> None:
        super().__init__(f"Too many wrong codes. Try again in {LOCKOUT_MINUTES} minutes.")


def generate_secret() -> str:
    import pyotp

    return pyotp.random_base32()


def render_qr_code(user: User, secret: str) -> str:
    """Return a data URI of the QR code that an authenticator app scans."""
    import pyotp
    import segno

    uri = pyotp.TOTP(secret).provisioning_uri(user.username, issuer_name="Patchlens")
    return segno.make(uri).svg_data_uri(scale=4, light="white")


def find_time_step(secret: str, code: str) -> int | None:
    """Return the time step whose code is ``code``, allowing one step of clock drift."""
    import pyotp

    generator = pyotp.TOTP(secret)
    current_step = int(timezone.now().timestamp()) // generator.interval
    for step in (current_step + 1, current_step, current_step - 1):
        if secrets.compare_digest(generator.generate_otp(step).encode(), _normalize_code(code)):
            return step
    return None


@transaction.atomic
def enable_totp(user: User, secret: str, time_step: int) -> list[str]:
    """Store ``secret``, confirmed by the code of ``time_step``. Return new recovery codes."""
    device = TotpDevice.objects.create(user=user, secret=secret, last_time_step=time_step)
    record_event(user, "totp.enabled", user)
    return replace_recovery_codes(device)


def disable_totp(user: User, actor: User | None) -> None:
    if TotpDevice.objects.filter(user=user).delete()[0]:
        record_event(actor, "totp.disabled", user)


@transaction.atomic
def replace_recovery_codes(device: TotpDevice) -> list[str]:
    """Return new recovery codes, which cannot be read again, and revoke the earlier ones."""
    codes = [secrets.token_bytes(10).hex("-", 2) for _ in range(RECOVERY_CODE_COUNT)]
    device.recovery_codes.all().delete()
    RecoveryCode.objects.bulk_create(
        RecoveryCode(device=device, digest=_hash_code(code)) for code in codes
    )
    return codes


@transaction.atomic
def consume_code(user: User, code: str) -> bool:
    """Return whether ``code`` is an unused TOTP or recovery code, and mark it as used.

    Raise LockedOutError after MAX_ATTEMPTS failures. They count per account, not per address:
    whoever gets this far has the password.
    """
    device = TotpDevice.objects.select_for_update().get(user=user)
    if device.attempt_count >= MAX_ATTEMPTS:
        if timezone.now() < device.last_attempt_at + timedelta(minutes=LOCKOUT_MINUTES):
            raise LockedOutError
        device.attempt_count = 0
    device.last_attempt_at = timezone.now()
    step = find_time_step(device.secret, code)
    if step is not None and step > device.last_time_step:
        device.last_time_step, device.attempt_count = step, 0
    elif device.recovery_codes.filter(digest=_hash_code(code)).delete()[0]:
        device.attempt_count = 0
        record_event(user, "totp.recovery_code_used", user)
    else:
        device.attempt_count += 1
        record_event(user, "totp.code_refused", user)
    device.save()
    return device.attempt_count == 0


def _normalize_code(code: str) -> bytes:
    return "".join(filter(str.isalnum, code)).lower().encode()


def _hash_code(code: str) -> str:
    # A recovery code is 80 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(_normalize_code(code)).hexdigest()
