"""Select the page of a list that a request asks for."""

from typing import Any

from django.core.paginator import Page, Paginator
from django.http import HttpRequest

PAGE_SIZE = 60


def get_page(request: HttpRequest, items: Any, page_size: int = PAGE_SIZE) -> Page[Any]:
    """Return the page of ``items`` in the query parameter ``page``, or the nearest valid one."""
    return Paginator(items, page_size).get_page(request.GET.get("page"))
