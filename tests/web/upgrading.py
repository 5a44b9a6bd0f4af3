"""Run one migration on rows that were written under the schema before it."""

from contextlib import contextmanager

from django.db import connection
from django.db.migrations.executor import MigrationExecutor


@contextmanager
def use_earlier_schema(app_label, migration_name):
    """Yield the historical models with `app_label` at `migration_name`, then migrate forwards.

    The test needs the ``transactional_db`` fixture.
    """
    executor = MigrationExecutor(connection)
    latest_nodes = executor.loader.graph.leaf_nodes()
    executor.migrate([(app_label, migration_name)])
    try:
        loader = MigrationExecutor(connection).loader
        yield loader.project_state(list(loader.applied_migrations)).apps
    finally:
        MigrationExecutor(connection).migrate(latest_nodes)
