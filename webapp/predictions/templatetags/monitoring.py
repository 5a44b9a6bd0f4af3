"""The template tag behind the monthly table of a model's card."""

from django import template

from webapp.registry.services.usage import compute_monthly_usage

register = template.Library()
register.simple_tag(compute_monthly_usage)
