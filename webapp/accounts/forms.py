from typing import Any

from django.contrib.auth import forms
from django.core.exceptions import ValidationError
from django.forms import CharField, Form, ModelForm, PasswordInput, TextInput

from webapp.accounts import totp
from webapp.accounts.models import User


class SignInForm(forms.AuthenticationForm):
    error_messages = {
        **forms.AuthenticationForm.error_messages,
        "invalid_login": "That name and password do not match. Capital letters matter in both.",
    }


def _create_password_fields(label: str = "Password") -> tuple[CharField, CharField]:
    password_field, confirmation_field = forms.SetPasswordMixin.create_password_fields(
        label, f"{label}, again"
    )
    password_field.help_text = "At least 10 characters. A few unrelated words work well."
    confirmation_field.help_text = ""
    return password_field, confirmation_field


class FirstAdminForm(forms.BaseUserCreationForm):
    password1, password2 = _create_password_fields()

    class Meta:
        model = User
        fields = ["username"]


class ChoosePasswordForm(forms.SetPasswordForm):
    new_password1, new_password2 = _create_password_fields()


class ChangePasswordForm(forms.PasswordChangeForm):
    new_password1, new_password2 = _create_password_fields("New password")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The account page has other forms, and autofocus opens a phone's keyboard over them.
        self.fields["old_password"].widget.attrs["autofocus"] = False


class EmailForm(ModelForm):
    class Meta:
        model = User
        fields = ["email"]
        labels = {"email": "Email address"}
        help_texts = {"email": "Leave it empty to get no email."}


class PasswordConfirmationForm(Form):
    password = CharField(
        label="Your password",
        strip=False,
        widget=PasswordInput(attrs={"autocomplete": "current-password"}),
    )

    def __init__(self, user: User, data: Any) -> None:
        super().__init__(data)
        self.user = user

    def clean_password(self) -> None:
        if not self.user.check_password(self.cleaned_data["password"]):
            raise ValidationError("That is not your password.")


class EnrolmentForm(PasswordConfirmationForm):
    code = CharField(
        label="Code from the app",
        widget=TextInput(attrs={"autocomplete": "one-time-code", "inputmode": "numeric"}),
    )

    def __init__(self, user: User, secret: str, data: Any) -> None:
        super().__init__(user, data)
        self.secret, self.time_step = secret, 0

    def clean_code(self) -> None:
        if (time_step := totp.find_time_step(self.secret, self.cleaned_data["code"])) is None:
            raise ValidationError("That code is wrong. Check that your phone's clock is right.")
        self.time_step = time_step


class CodeForm(Form):
    """Validating it uses up the code."""

    code = CharField(
        help_text="From your authenticator app, or one of your recovery codes.",
        widget=TextInput(attrs={"autocomplete": "one-time-code", "autofocus": True}),
    )

    def __init__(self, user: User, data: Any) -> None:
        super().__init__(data)
        self.user = user

    def clean_code(self) -> None:
        try:
            is_accepted = totp.consume_code(self.user, self.cleaned_data["code"])
        except totp.LockedOutError as error:
            raise ValidationError(str(error)) from None
        if not is_accepted:
            raise ValidationError("That code is wrong, or was used already. Wait for the next one.")
