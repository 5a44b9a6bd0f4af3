from django import template

from classifier_core.sizes import format_size

register = template.Library()
# Django's filesizeformat divides by 1,024, which contradicts the settings in gigabytes.
register.filter(format_size)
