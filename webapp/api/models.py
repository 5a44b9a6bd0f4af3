from django.db import models
from django.utils import timezone

from webapp.accounts.models import Team, User
from webapp.accounts.provider_access import has_suspended_tokens

DEFAULT_REQUESTS_PER_MINUTE = 1200


class Token(models.Model):
    """A bearer token for the API. Only the hash of its secret is stored."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    #: The user who created it and saw its secret. None if a command created it.
    issuer = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    name = models.CharField(max_length=80)
    digest = models.CharField(max_length=64, unique=True)
    #: If True, it may only use approved models and read its own cases, whatever the user's role.
    device = models.BooleanField(default=False)
    #: The team of the cases that it submits. If None, see ``access.get_token_team``.
    team = models.ForeignKey(Team, models.SET_NULL, null=True, related_name="+")
    per_minute = models.PositiveIntegerField(default=DEFAULT_REQUESTS_PER_MINUTE)
    #: The web processes have reserved ``reserved_count`` requests of this minute since the epoch.
    rate_minute = models.PositiveIntegerField(default=0)
    reserved_count = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)
    last_used_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)
    expires_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.name

    @property
    def is_delegated(self) -> bool:
        """Whether an admin issued it in another user's name."""
        return self.issuer_id not in (None, self.user_id)

    @property
    def is_suspended(self) -> bool:
        return not self.user.is_active or has_suspended_tokens(self.user)

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class Webhook(models.Model):
    """A receiver of one team's changes. Its cursors are its queue: no payload is stored."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="webhooks")
    url = models.CharField(max_length=2000)
    #: The HMAC key: "whsec_" and then Base64.
    secret = models.CharField(max_length=64)
    #: The change numbers up to which each feed has been delivered.
    case_cursor = models.BigIntegerField()
    specimen_cursor = models.BigIntegerField()
    #: After a failure, the time of the retry. During a delivery, the end of its lease.
    next_attempt_at = models.DateTimeField(default=timezone.now)
    #: The number of consecutive failures, and the cause of the last one.
    failure_count = models.PositiveIntegerField(default=0)
    error = models.CharField(max_length=100, blank=True)
    delivered_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"Webhook {self.pk}"


class RefusedMessage(models.Model):
    """A change that a receiver refused. It is retried separately, so that it blocks no other."""

    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="refused_messages")
    #: "case" or "specimen".
    feed = models.CharField(max_length=8)
    change_number = models.BigIntegerField()
    next_attempt_at = models.DateTimeField(default=timezone.now)
    failure_count = models.PositiveIntegerField(default=0)
    error = models.CharField(max_length=100)

    class Meta:
        ordering = ["change_number", "pk"]

    def __str__(self) -> str:
        return f"Refused message {self.pk}"
