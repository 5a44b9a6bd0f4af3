"""Look up routes, check the broker, and maintain the embedded broker's file."""

from contextlib import closing
from functools import cache

from webapp.jobs.models import Queue


@cache
def get_task_queue(task_name: str) -> str:
    """Return the queue to which Celery routes ``task_name``."""
    from webapp.celery import app

    return app.amqp.router.route({}, task_name)["queue"].name


def _declare_queues(*queues: str) -> None:
    from webapp.celery import IS_EMBEDDED_BROKER, app

    with app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
        channel = connection.default_channel
        try:
            for queue in queues:
                channel.queue_declare(queue)
        finally:
            if IS_EMBEDDED_BROKER:
                # kombu leaves the session open, which holds a pooled connection until a cycle
                # collection. With the pool empty, each use of the broker blocks for 30 s.
                channel.session.close()


def is_reachable() -> bool:
    try:
        _declare_queues(Queue.PREDICT.value)
    except Exception:
        return False
    return True


def create_tables() -> None:
    """Create the embedded broker's tables, so that starting workers do not race to do it."""
    from webapp.celery import IS_EMBEDDED_BROKER, MAINTENANCE_QUEUE

    if IS_EMBEDDED_BROKER:
        _execute_sql("PRAGMA journal_mode=WAL")
        _declare_queues(*Queue.values, MAINTENANCE_QUEUE)


def delete_delivered_messages() -> None:
    """Delete the embedded broker's delivered messages, which would slow every poll."""
    from webapp.celery import IS_EMBEDDED_BROKER

    if IS_EMBEDDED_BROKER:
        _execute_sql("DELETE FROM kombu_message WHERE NOT visible")


def _execute_sql(statement: str) -> None:
    from webapp.celery import connect_embedded_broker

    with closing(connect_embedded_broker()) as database, database:
        database.execute(statement)
