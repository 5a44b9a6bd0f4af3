"""Model names. A generated name derives from an upload's file name, so it may be a patient's."""

import re
import unicodedata
from itertools import count

from django.db import transaction
from django.db.models import Max
from django.utils.crypto import salted_hmac
from django.utils.text import slugify

from classifier_core.errors import PatchlensError
from webapp.registry.models import ModelVersion, NamedModel


def slugify_model_name(title: str) -> str:
    """Return a slug of ``title`` that the API cannot mistake for a numeric version id.

    A sign after a word is spelt out, because "HER2+" and "HER2-" must not share a slug.
    """
    title = unicodedata.normalize("NFKC", title).replace("+", " plus ")
    title = re.sub(r"(?<=\w)(\N{MINUS SIGN}|-(?![\w-]))", " minus ", title)
    name = slugify(title, allow_unicode=True)[:70] or "model"
    return f"model-{name}" if name.isdecimal() else name


def compute_name_digest(name: str) -> str:
    return salted_hmac("registry.name", name, algorithm="sha256").hexdigest()


def create_model(title: str, *, is_name_generated: bool = True) -> NamedModel:
    """Return a model without versions, named ``title`` or, if that is taken, ``title-N``."""
    stem = slugify_model_name(title)
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    candidates = (
        NamedModel.objects.get_or_create(
            name=name,
            defaults={
                "last_number": _get_last_number(name),
                "is_name_generated": is_name_generated,
            },
        )[0]
        for name in names
    )
    return next(model for model in candidates if not model.versions.exists())


@transaction.atomic
def rename_model(model: NamedModel, name: str) -> None:
    """Rename ``model``. A generated former name is also removed from its cases and batches."""
    if NamedModel.objects.filter(name=name).exists():
        raise PatchlensError(f"Another model is called {name}. Choose a different name.")
    model.refresh_from_db(fields=["name", "last_number", "is_name_generated"])
    former = NamedModel(name=model.name, last_number=model.last_number)
    was_generated = model.is_name_generated
    model.name, model.is_name_generated = name, False
    model.last_number = max(model.last_number, _get_last_number(name))
    model.save(update_fields=["name", "is_name_generated", "last_number"])
    # Reports quote the former name, so a new model that takes it must not start again at 1.
    former.save()
    erase_model_if_empty(former)
    if was_generated:
        for version in model.versions.defer("card_json"):
            set_case_model_titles(version, str(version))


def erase_model_if_empty(model: NamedModel) -> None:
    """Reduce a model without versions to the digest of its name and its last version number."""
    NamedModel.objects.filter(pk=model.pk, versions=None, name_digest="").update(
        name=f"deleted model {model.pk}",
        name_digest=compute_name_digest(model.name),
        intended_use="",
    )


def set_case_model_titles(version: ModelVersion, title: str) -> None:
    """Replace the title that the cases and batches of ``version`` have stored."""
    # The lock order is the version, then its batches and cases, as when cases are added.
    version.lock_row()
    version.cases.update(model_title=title)
    version.batches.update(model_title=title)


def _get_last_number(name: str) -> int:
    """Return the highest version number that an earlier model called ``name`` has used."""
    earlier_models = NamedModel.objects.filter(name_digest=compute_name_digest(name))
    return earlier_models.aggregate(number=Max("last_number", default=0))["number"]
