"""All background work, as Celery tasks. ``webapp/celery.py`` has the routes and the schedule."""
