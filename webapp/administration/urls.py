from django.urls import path

from webapp.administration.views import backbone, site, teams, tokens, users

app_name = "administration"
urlpatterns = [
    path("", site.show_overview, name="home"),
    path("disk/", site.show_disk_usage, name="disk"),
    path("audit/", site.show_audit_log, name="audit"),
    path("audit/export/", site.export_audit_log, name="audit_csv"),
    path("backbone/", backbone.manage_backbone, name="backbone"),
    path("policy/", site.configure_policy, name="policy"),
    path("retention/", site.configure_retention, name="retention"),
    path("users/", users.list_users, name="users"),
    path("users/<int:pk>/", users.update_user, name="change_user"),
    path("users/<int:pk>/password-link/", users.create_password_link, name="password_link"),
    path("users/<int:pk>/settings/", users.configure_user, name="user"),
    path("users/<int:pk>/reset-two-step/", users.reset_totp, name="reset_totp"),
    path("users/<int:pk>/transfer/", users.transfer_user, name="transfer"),
    path("teams/", teams.list_teams, name="teams"),
    path("teams/<int:pk>/", teams.configure_team, name="team"),
    path("teams/<int:pk>/delete/", teams.delete_team, name="delete_team"),
    path("teams/<int:pk>/devices/", teams.add_device, name="add_device"),
    path("teams/<int:pk>/webhooks/", teams.add_webhook, name="add_webhook"),
    path("devices/<int:pk>/token/", teams.issue_device_token, name="device_token"),
    path("webhooks/<int:pk>/retry/", teams.retry_webhook, name="retry_webhook"),
    path("webhooks/<int:pk>/delete/", teams.delete_webhook, name="delete_webhook"),
    path("tokens/", tokens.list_all_tokens, name="tokens"),
    path("my-tokens/", tokens.list_own_tokens, name="own_tokens"),
    path("tokens/<int:pk>/revoke/", tokens.submit_revocation, name="revoke_token"),
]
