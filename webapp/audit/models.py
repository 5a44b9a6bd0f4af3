from django.db import models
from django.utils import timezone


class Event(models.Model):
    """One audited action. Database triggers reject UPDATE and DELETE."""

    time = models.DateTimeField(default=timezone.now)
    # Text, not foreign keys: an event outlives its user and its subject.
    username = models.CharField(max_length=150, blank=True, db_index=True)
    action = models.CharField(max_length=64, db_index=True)
    subject = models.CharField(max_length=200, blank=True)
    detail = models.TextField(blank=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.username} {self.action} {self.subject}".strip()
