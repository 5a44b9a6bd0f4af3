"""Register a run's model, and delete the run's copy of it when its version is deleted."""

from django.db.models import Q

from classifier_core.methods import ADAPTED_METHOD
from classifier_core.runs.stages import DETECTOR, FINAL, INDEX_IMAGES
from webapp import storage
from webapp.registry.models import ModelVersion, Status
from webapp.registry.services import naming, versions
from webapp.runs.models import Download, Run
from webapp.runs.services.downloads import delete_download

#: The steps whose outputs are the components of the model file.
_MODEL_STEPS = (FINAL, INDEX_IMAGES, DETECTOR)


def find_run_version(run: Run) -> ModelVersion | None:
    """Return the version that ``run`` produced, or None if it was deleted."""
    return ModelVersion.objects.with_names().filter(run=run).first()


@storage.open_transaction()
def register_run(run: Run) -> ModelVersion:
    """Create the draft version of a finished run, or return the existing one.

    A dataset's run joins its owner's model, or else an approved one, if they share a class.
    An adaptation is a version of the model that it adapts.
    """
    if existing := find_run_version(run):
        return existing
    card = run.read_report().to_card()
    card.synthetic |= run.dataset.synthetic
    siblings = ModelVersion.objects.filter(
        Q(owner=run.owner) | Q(status=Status.APPROVED), dataset=run.dataset
    ).with_names()
    if base_pk := run.settings.get("base_version"):
        siblings = ModelVersion.objects.filter(pk=base_pk).with_names()
        if base := siblings.first():
            # The version's own statement. That of its model is inherited.
            card.intended_use = base.card_json.get("intended_use", "")
        storage.delete_on_commit(run.core_run.base_model_path)
    else:
        # A model that was adapted to this dataset was trained on another.
        siblings = siblings.exclude(card_json__method=ADAPTED_METHOD)
    models = dict.fromkeys(sibling.model for sibling in siblings.defer("card_json").order_by("-pk"))
    compatible = (
        model for model in models if not versions.find_class_conflict(model, card.classes)
    )
    return versions.add_version(
        next(compatible, None) or naming.create_model(run.dataset.name),
        run.results_directory / "model.zip",
        card,
        owner=run.owner,
        origin=run.dataset.name,
        run_id=run.pk,
        dataset_id=run.dataset_id,
    )


def delete_run_model(run: Run) -> None:
    """Delete the model file of ``run`` and its components. Scores and predictions remain."""
    delete_download(run, Download.Kind.FEATURES)
    (run.results_directory / "model.zip").unlink(missing_ok=True)
    for step in _MODEL_STEPS:
        for path in run.core_run.get_step_directory(step).glob("*.zip"):
            path.unlink(missing_ok=True)
