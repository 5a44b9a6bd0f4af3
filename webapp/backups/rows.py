"""Dump and load the database as JSON Lines, independently of the database vendor."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from django.apps import apps as installed_apps
from django.core.management.color import no_style
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from classifier_core.errors import PatchlensError
from webapp.backups.archive_format import NEWER_RELEASE_MESSAGE


def _list_app_labels() -> list[str]:
    """Return the labels of this project's apps. Sessions and lockouts are not backed up."""
    return [app.label for app in installed_apps.get_app_configs() if app.name.startswith("webapp.")]


def list_models(apps: Any = installed_apps) -> list[Any]:
    """Return the models of the registry ``apps`` that a backup includes."""
    return [
        model
        for model in apps.get_models(include_auto_created=True)
        if model._meta.app_label in _list_app_labels() and model._meta.label != "jobs.Worker"
    ]


def get_latest_migrations() -> dict[str, str]:
    """Return the name of the latest migration, by app label."""
    leaves = MigrationExecutor(connection).loader.graph.leaf_nodes()
    return {app: name for app, name in leaves if app in _list_app_labels()}


def is_empty() -> bool:
    tables = connection.introspection.table_names()
    return not any(
        model._base_manager.exists() for model in list_models() if model._meta.db_table in tables
    )


def dump_rows() -> Iterator[str]:
    """Yield one line for each row: a JSON array of the model's label and the field values."""
    for model in list_models():
        for row in model._base_manager.order_by("pk").iterator():
            values = {
                field.attname: field.value_to_string(row)
                if field.value_from_object(row) is not None
                else None
                for field in model._meta.concrete_fields
            }
            yield json.dumps([model._meta.label, values]) + "\n"


def migrate_to(migrations: dict[str, str]) -> Any:
    """Migrate the empty database to ``migrations``, and return the historical app registry."""
    executor = MigrationExecutor(connection)
    targets = list(migrations.items())
    if not all(node in executor.loader.graph.nodes for node in targets):
        raise PatchlensError(NEWER_RELEASE_MESSAGE)
    expected_nodes = {
        node for target in targets for node in executor.loader.graph.forwards_plan(target)
    }
    applied_nodes = {
        node for node in executor.loader.applied_migrations if node[0] in _list_app_labels()
    }
    if applied_nodes - expected_nodes:
        _drop_tables(executor, applied_nodes)
    executor = MigrationExecutor(connection)
    executor.migrate(targets)
    return executor.loader.project_state(targets).apps


def _drop_tables(executor: MigrationExecutor, applied_nodes: set[tuple[str, str]]) -> None:
    """Undo migrations on empty tables in one transaction, whether or not they are reversible."""
    if not applied_nodes <= executor.loader.graph.nodes.keys():
        raise PatchlensError("This database was created by a newer release. Use a new database.")
    models = executor.loader.project_state(list(applied_nodes)).apps.get_models()
    with connection.schema_editor() as editor:
        for model in models:
            if model._meta.app_label in _list_app_labels():
                editor.delete_model(model)
        for node in applied_nodes:
            executor.recorder.record_unapplied(*node)


def load_rows(lines: Iterable[str], apps: Any) -> None:
    """Insert the output of ``dump_rows``. Call it in a transaction, to defer foreign key checks."""
    for label, rows in itertools.groupby(map(json.loads, lines), key=lambda row: row[0]):
        model = apps.get_model(label)
        fields = model._meta.concrete_fields
        for field in fields:
            field.auto_now = field.auto_now_add = False  # keep the stored timestamps
        while batch := list(itertools.islice(rows, 500)):
            model._base_manager.bulk_create(
                model(
                    **{
                        field.attname: _deserialize_value(field, values[field.attname])
                        for field in fields
                    }
                )
                for _, values in batch
            )
    with connection.cursor() as cursor:
        for statement in connection.ops.sequence_reset_sql(no_style(), list_models(apps)):
            cursor.execute(statement)


def _deserialize_value(field: Any, stored: Any) -> Any:
    return None if stored is None else field.to_python(stored)
