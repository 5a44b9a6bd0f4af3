"""Template filters for jobs."""

from django import template

from webapp.jobs.lifecycle import can_control_job, can_retry_job

register = template.Library()
register.filter(can_retry_job)
register.filter(can_control_job)
