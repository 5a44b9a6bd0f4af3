from django.db import models
from django.utils import timezone

from webapp.accounts.models import User


class Notification(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="notifications")
    text = models.TextField()
    #: The URL path of the page that it concerns, if any.
    path = models.CharField(max_length=200, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    is_read = models.BooleanField(default=False)
    is_email_pending = models.BooleanField(default=False)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.text


class Alert(models.Model):
    """A condition that admins were notified of. While the row exists, it is not reported again."""

    key = models.CharField(max_length=100, unique=True)
    raised_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.key
