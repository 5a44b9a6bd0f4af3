"""Import a dataset in one call: scan it, then interpret the scan."""

import secrets
from pathlib import Path

from classifier_core.datasets.choices import Choices
from classifier_core.datasets.dataset import Dataset
from classifier_core.datasets.interpretation import interpret_scan
from classifier_core.datasets.pixels.store import PixelStore
from classifier_core.datasets.scanning.scanner import scan_source
from classifier_core.errors import DatasetError
from classifier_core.progress import Progress, ignore_progress, scale_progress


def read_dataset(
    source: Path | str,
    store: PixelStore,
    *,
    labels: Path | str | None = None,
    choices: Choices | None = None,
    key: bytes | None = None,
    progress: Progress = ignore_progress,
) -> Dataset:
    """Import and audit a directory or an archive.

    Parameters
    ----------
    source : path
        A directory, a zip or a tar, in any of the layouts of docs/datasets.md.
    store : PixelStore
        Receives the pixels.
    labels : path, optional
        A label table to use in place of any inside ``source``.
    choices : Choices, optional
        Overrides of the inferred sources, and edits.
    key : bytes, optional
        The secret for hashing DICOM patient ids. The result does not depend on it.

    Raises
    ------
    DatasetError
        If nothing can be read, a limit is exceeded, or ``labels`` matches no image.
    """
    key = key or secrets.token_bytes(32)
    scan = scan_source(
        source, store, key=key, labels=labels, progress=scale_progress(progress, 0, 0.95)
    )
    store.fingerprints.update(zip(scan.digests, scan.fingerprints, strict=True))
    dataset = interpret_scan(scan, store, choices or Choices(), key=key)
    issue = next((each for each in dataset.audit_issues if each.kind == "table-unmatched"), None)
    if issue and labels is not None and not dataset.import_report.tables:
        raise DatasetError(f"{issue.title}. {issue.message}")
    progress(1.0)
    return dataset
