"""Capture labels before they are overwritten, and restore them with their provenance."""

from collections.abc import Iterable
from datetime import datetime

from django.core import signing
from django.db import transaction

from classifier_core.errors import DatasetError
from webapp.accounts.models import User
from webapp.datasets.models import Dataset, PendingLabel
from webapp.datasets.services import labels


def capture_labels(dataset: Dataset, image_ids: Iterable[str]) -> str:
    """Return a token for ``restore_labels``. It is signed, so that a browser may hold it."""
    state, entries = labels.read_label_state(dataset), []
    for image_id in state.indices.keys() & set(image_ids):
        item = state.items[state.indices[image_id]]
        label = (item.label or "") if image_id in state.edited_ids else None
        entries.append([image_id, label, item.provenance, state.authors.get(image_id)])
    return signing.dumps(entries, salt=_get_salt(dataset), compress=True)


def restore_labels(user: User, dataset: Dataset, token: str) -> int:
    """Restore the captured labels that ``user`` was the last to set, and return their count."""
    try:
        entries = signing.loads(token, salt=_get_salt(dataset))
    except signing.BadSignature:
        raise DatasetError("That cannot be undone here. See the dataset's Edits tab.") from None
    if not dataset.is_labellable_by(user):
        raise DatasetError(labels.PERMISSION_MESSAGE)
    user_ids, rows = set(User.objects.values_list("pk", flat=True)), []
    with transaction.atomic():
        state = labels.lock_label_state(dataset)
        for image_id, label, provenance, author in entries:
            is_own = state.authors.get(image_id, (None,))[0] == user.pk
            if is_own and label in (*state.class_names, "", None):
                row = PendingLabel(dataset=dataset, image_id=image_id, label=label, user=user)
                if label is not None:
                    row.provenance = provenance or ""
                if label is not None and author:
                    row.user_id = author[0] if author[0] in user_ids else None
                    row.created_at = datetime.fromisoformat(author[1])
                rows.append(row)
        PendingLabel.objects.bulk_create(rows)
    labels.publish_withdrawals(dataset, state, rows)
    return len(rows)


def _get_salt(dataset: Dataset) -> str:
    return f"patchlens.label-snapshot.{dataset.pk}"
