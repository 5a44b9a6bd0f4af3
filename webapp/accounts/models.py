from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.validators import UnicodeUsernameValidator
from django.core.exceptions import ValidationError
from django.db import models
from django.urls import reverse
from django.utils import timezone


class Role(models.TextChoices):
    RESEARCHER = "researcher"
    CLINICIAN = "clinician"
    ADMIN = "admin"


class UserManager(BaseUserManager["User"]):
    def create_user(self, username: str, role: str, password: str | None = None) -> "User":
        """Without a password the user cannot sign in, which suits a device."""
        user = self.model(username=username, role=role)
        user.set_password(password)
        user.full_clean()
        user.save()
        return user

    def exclude_devices(self) -> models.QuerySet["User"]:
        return self.filter(is_device=False)


class User(AbstractBaseUser):
    username = models.CharField(
        max_length=150,
        unique=True,
        validators=[UnicodeUsernameValidator()],
        help_text="Letters, digits and @ . + - _",
    )
    role = models.CharField(max_length=16, choices=Role)
    is_active = models.BooleanField(default=True)
    date_joined = models.DateTimeField(default=timezone.now)

    #: Part of each password link's signature. Incrementing it invalidates the earlier links.
    password_link_serial = models.PositiveIntegerField(default=0)

    #: Where notifications are sent. It never identifies the user.
    email = models.EmailField(blank=True)
    #: The SHA-256 of the OpenID Connect issuer and subject. None for a local account.
    oidc_identity = models.CharField(max_length=64, null=True, blank=True, unique=True)
    #: Overrides of the ``Policy`` fields with the same names.
    max_storage_gb = models.PositiveIntegerField(null=True, blank=True)
    max_queued_runs = models.PositiveIntegerField(null=True, blank=True)

    #: The account of an instrument or a program: it has one team and tokens, and cannot sign in.
    is_device = models.BooleanField(default=False)

    #: For the audit log: the API token that authenticated this instance, if any. Not stored.
    credential_description = ""

    objects = UserManager()

    USERNAME_FIELD = "username"

    class Meta:
        ordering = ["username"]

    def clean(self) -> None:
        """Refuse a new name that differs from another only in case. Existing pairs stay valid."""
        super().clean()
        if not (self._state.adding and self.username):
            return
        # In Python, because SQLite folds the case of ASCII letters only.
        for name in User.objects.exclude(username=self.username).values_list("username", flat=True):
            if name.casefold() == self.username.casefold():
                message = f"The user {name} already exists. Names must differ in more than case."
                raise ValidationError({"username": message})

    @property
    def has_totp(self) -> bool:
        return hasattr(self, "totp_device")

    @property
    def is_admin(self) -> bool:
        return self.role == Role.ADMIN

    @property
    def can_research(self) -> bool:
        return self.role in (Role.RESEARCHER, Role.ADMIN)


class Team(models.Model):
    """Users and devices that share cases."""

    name = models.CharField(max_length=80, unique=True)
    members = models.ManyToManyField(User, related_name="teams")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("administration:team", args=[self.pk])


class TotpDevice(models.Model):
    """The authenticator app of a local account."""

    user = models.OneToOneField(User, models.CASCADE, related_name="totp_device")
    secret = models.CharField(max_length=64)
    #: The time step of the last accepted code. Only a later one is accepted, to prevent replay.
    last_time_step = models.BigIntegerField()
    #: The attempts since the last accepted code or the last lockout.
    attempt_count = models.PositiveIntegerField(default=0)
    last_attempt_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"TOTP device of user {self.user_id}"


class RecoveryCode(models.Model):
    """The SHA-256 of an unused single-use code that replaces a TOTP code."""

    device = models.ForeignKey(TotpDevice, models.CASCADE, related_name="recovery_codes")
    digest = models.CharField(max_length=64)

    def __str__(self) -> str:
        return f"Recovery code {self.pk}"


class Policy(models.Model):
    """The rules that an admin sets for all users. The table has at most one row."""

    requires_totp = models.BooleanField(default=False)
    max_storage_gb = models.PositiveIntegerField(null=True, blank=True)
    max_queued_runs = models.PositiveIntegerField(null=True, blank=True)

    def __str__(self) -> str:
        return "Policy"

    @classmethod
    def load(cls) -> "Policy":
        return cls.objects.first() or cls(pk=1)
