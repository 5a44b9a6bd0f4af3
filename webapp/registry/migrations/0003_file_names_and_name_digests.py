import re
from typing import Any

from django.db import migrations, models
from django.utils.crypto import salted_hmac
from django.utils.text import slugify

EXAMPLE_CLASSES = ["centromere", "homogeneous", "membrane", "nucleolar", "speckled"]


def is_synthetic(version: Any) -> bool:
    if version.run:
        return version.run.dataset.synthetic
    # The run was deleted, or the file was imported: only the example's name and classes remain.
    has_example_classes = sorted(version.card_json["classes"]) == EXAMPLE_CLASSES
    return has_example_classes and "example-cells" in slugify(version.origin)


def fill_versions(apps: Any, editor: Any) -> None:
    for version in apps.get_model("registry", "ModelVersion").objects.all():
        version.file_name = f"{version.pk}.zip"
        version.dataset_id = version.run and version.run.dataset_id
        version.card_json["synthetic"] = is_synthetic(version)
        version.save(update_fields=["file_name", "dataset", "card_json"])


def is_generated_from(name: str, origin: str) -> bool:
    title = re.sub(r"^Imported from (.*?)(\.\w+)?$", r"\1", origin)
    stem = slugify(title, allow_unicode=True)[:70]
    return bool(re.fullmatch(rf"(model-)?{re.escape(stem)}(-\d+)?", name))


def fill_models(apps: Any, editor: Any) -> None:
    for model in apps.get_model("registry", "NamedModel").objects.all():
        if origins := list(model.versions.values_list("origin", flat=True)):
            model.is_name_generated = any(is_generated_from(model.name, text) for text in origins)
        else:
            digest = salted_hmac("registry.name", model.name, algorithm="sha256").hexdigest()
            model.name, model.name_digest = f"deleted model {model.pk}", digest
        model.save()


class Migration(migrations.Migration):
    dependencies = [("registry", "0002_modelversion_run"), ("datasets", "0001_initial")]

    operations = [
        migrations.AddField(
            "namedmodel", "name_digest", models.CharField(blank=True, max_length=64)
        ),
        migrations.AddField("namedmodel", "is_name_generated", models.BooleanField(default=False)),
        migrations.AddField(
            "modelversion",
            "file_name",
            models.CharField(default="", max_length=40),
            preserve_default=False,
        ),
        migrations.AddField(
            "modelversion",
            "dataset",
            models.ForeignKey("datasets.Dataset", models.SET_NULL, null=True, related_name="+"),
        ),
        migrations.RunPython(fill_versions, migrations.RunPython.noop),
        migrations.RunPython(fill_models, migrations.RunPython.noop),
    ]
