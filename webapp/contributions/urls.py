from django.urls import path

from webapp.contributions import views

app_name = "contributions"
urlpatterns = [
    path("cases/contributions/", views.list_contributions, name="list"),
    path("cases/contribute/", views.create_contribution, name="new"),
    path("cases/<int:pk>/withdraw-contribution/", views.withdraw_case, name="withdraw"),
    path("datasets/<int:pk>/contributors/", views.update_policy, name="policy"),
]
