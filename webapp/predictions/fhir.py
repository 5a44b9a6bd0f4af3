"""Build the FHIR R4 DiagnosticReport of a complete specimen."""

from collections.abc import Iterator
from typing import Any

from classifier_core.errors import PatchlensError
from classifier_core.text import format_count
from webapp.accounts.site_address import get_origin
from webapp.predictions.services.specimens import SpecimenSummary

MEDIA_TYPE = "application/fhir+json"
_LABORATORY_CATEGORY = {"system": "http://terminology.hl7.org/CodeSystem/v2-0074", "code": "LAB"}
_DISCLAIMER = "This is the output of a research tool, and not a diagnosis."


class IncompleteSpecimenError(PatchlensError):
    """A specimen is open, or one of its images has no result."""


def build_diagnostic_report(specimen: SpecimenSummary) -> dict[str, Any]:
    """Return the report as JSON data. It has no subject, because the site knows no patient."""
    if not specimen.complete:
        raise IncompleteSpecimenError(
            "The specimen is not complete. Mark it as complete, and wait for all of its results."
        )
    status = "final" if specimen.is_signed_off else "preliminary"
    specimen_reference = {"reference": "#specimen"}
    observations = [
        {
            "resourceType": "Observation",
            "id": f"result-{number}",
            "status": status,
            "code": {"text": name},
            **value,
            "method": {"text": specimen.model_name},
            "specimen": specimen_reference,
        }
        for number, (name, value) in enumerate(_iterate_results(specimen), 1)
    ]
    accession = {"accessionIdentifier": {"value": specimen.reference}}
    report = {
        "resourceType": "DiagnosticReport",
        "id": str(specimen.id),
        "contained": [{"resourceType": "Specimen", "id": "specimen", **accession}, *observations],
        "identifier": [{"system": f"{get_origin()}/api/v1/specimens", "value": str(specimen.id)}],
        "status": status,
        "category": [{"coding": [_LABORATORY_CATEGORY]}],
        "code": {"text": f"Image classification by {specimen.model_name}"},
        "issued": specimen.changed_at.isoformat(timespec="milliseconds"),
        "specimen": [specimen_reference],
        "result": [{"reference": f"#{observation['id']}"} for observation in observations],
        "conclusion": " ".join(_iterate_conclusion(specimen)),
    }
    if specimen.team:
        report["performer"] = [{"display": specimen.team}]
    if specimen.reviewer:
        report["resultsInterpreter"] = [{"display": specimen.reviewer}]
    return report


def _iterate_results(specimen: SpecimenSummary) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the value element of each observation."""
    if result := specimen.result:
        element = "valueCodeableConcept" if result.label else "dataAbsentReason"
        yield "Verdict", {element: {"text": result.label or result.reason or result.outcome}}
        if result.label and result.probability is not None:
            yield "Probability of the verdict", {"valueQuantity": {"value": result.probability}}
    yield "Distinct images", {"valueInteger": specimen.distinct_count}
    for label, count in specimen.ranking:
        yield f"Images of class {label}", {"valueInteger": count}
    for label, mean in specimen.means:
        yield (
            f"Mean count of class {label}",
            {"valueQuantity": {"value": mean, "unit": "per field"}},
        )
    if specimen.reviewed_object_count:
        for label, mean in (specimen.model_mean_per_field or {}).items():
            yield (
                f"Mean count of class {label}, before review",
                {"valueQuantity": {"value": mean, "unit": "per field"}},
            )
    other_counts = {
        "Objects classified by a reviewer": specimen.reviewed_object_count,
        "Counted fields": specimen.fields,
        "Images referred by screening": specimen.referred,
        "Unsure images": specimen.unsure,
        "Unfamiliar images": specimen.unfamiliar,
        "Unreadable files": specimen.unreadable,
        "Images that failed or have unconfirmed boxes": specimen.pending,
    }
    yield from ((name, {"valueInteger": count}) for name, count in other_counts.items() if count)


def _iterate_conclusion(specimen: SpecimenSummary) -> Iterator[str]:
    if specimen.card and specimen.card.synthetic:
        yield "The model learnt from synthetic images: do not use this result for a patient."
    if result := specimen.result:
        yield f"Verdict: {result.label}." if result.label else f"No verdict. {result.reason or ''}"
    if specimen.screened_count:
        screened = format_count(specimen.screened_count, "screened image")
        yield f"Screening refers {specimen.referred or 'none'} of {screened}."
    yield _DISCLAIMER
