from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from webapp.accounts.access import SignedInRequest, require_role
from webapp.pagination import get_page

NOTIFICATIONS_PER_PAGE = 50


@require_role()
@require_safe
def list_notifications(request: SignedInRequest) -> HttpResponse:
    """Show a page of notifications, and mark them as read."""
    notifications = request.user.notifications.all()
    page = get_page(request, notifications, NOTIFICATIONS_PER_PAGE)
    if unread_ids := [notification.pk for notification in page if not notification.is_read]:
        notifications.filter(pk__in=unread_ids).update(is_read=True)
    return render(request, "notifications/list.html", {"page": page})
