from django.urls import path

from webapp.accounts.views import passwords, second_factor, single_sign_on

app_name = "accounts"
urlpatterns = [
    path("", passwords.show_account, name="account"),
    path("email/", passwords.change_email, name="email"),
    path("sign-in/", passwords.sign_in, name="sign_in"),
    path("sign-in/code/", second_factor.verify_second_factor, name="second_factor"),
    path("sign-out/", passwords.sign_out, name="sign_out"),
    path("setup/", passwords.create_first_admin, name="setup"),
    path("password/", passwords.choose_password, name="choose_password"),
    path("two-step/", second_factor.configure_totp, name="totp"),
    path("oidc/", single_sign_on.start_sign_in, name="oidc_start"),
    path("oidc/callback/", single_sign_on.complete_sign_in, name="oidc_callback"),
    path("oidc/link/", single_sign_on.link_account, name="oidc_link"),
]
