"""Apply the labels and class edits that the page or the API sends."""

from classifier_core.errors import DatasetError
from webapp.accounts.models import User
from webapp.datasets.models import Dataset
from webapp.datasets.services import labels
from webapp.labelling import schemas
from webapp.labelling.services.queue import count_labels, list_test_rows


def save_labels(user: User, dataset: Dataset, body: schemas.NewLabels) -> schemas.SavedLabels:
    """Call ``labels.set_labels``. Outside the test sample, the origin "random" becomes "entered".

    An image leaves the sample when its patient changes, which an open page cannot know.
    """
    changes = [labels.LabelChange(each.image_id, each.label, each.origin) for each in body.labels]
    if any(change.origin == "random" for change in changes):
        state = labels.read_label_state(dataset)
        test_ids = {state.items[row].id for row in list_test_rows(state)}
        changes = [
            change._replace(origin="entered")
            if change.origin == "random" and change.image_id not in test_ids
            else change
            for change in changes
        ]
    conflicts = labels.set_labels(user, dataset, changes, overwrite=body.overwrite)
    return schemas.SavedLabels(
        conflicts=[schemas.UnsavedLabel(**conflict._asdict()) for conflict in conflicts],
        counts=count_labels(labels.read_label_state(dataset)),
    )


def edit_classes(user: User, dataset: Dataset, edit: schemas.ClassEdit) -> schemas.LabelCounts:
    match edit.action, edit.names:
        case "add", names:
            labels.add_classes(user, dataset, names)
        case "rename", [name, new_name]:
            labels.rename_class(user, dataset, name, new_name)
        case "remove", [name]:
            labels.remove_class(user, dataset, name)
        case _:
            raise DatasetError(
                f"names has {len(edit.names)} entries; rename takes 2, and remove takes 1."
            )
    return count_labels(labels.read_label_state(dataset))
