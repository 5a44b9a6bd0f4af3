from django import template

from webapp.accounts.models import User

register = template.Library()


@register.simple_tag
def count_unread_notifications(user: User) -> int:
    return user.notifications.filter(is_read=False).count()
