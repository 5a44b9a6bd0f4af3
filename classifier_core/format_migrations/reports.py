"""Upgrade reports, model cards and external validations."""

from typing import Any

from classifier_core.format_migrations import FORMAT_VERSION, check_format_version

#: The fields that earlier cards of any format lack.
_ADDED_CARD_FIELDS = dict.fromkeys(
    ["verdicts", "prediction_sets", "screening", "target", "ordinal", "findings", "adaptation"]
)


def migrate_report(report: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON of ``report.json`` with the current field names.

    Its ``format_version`` is kept, because ``runs.rescoring`` must recompute an earlier format's
    claims from the run's predictions.
    """
    version = check_format_version(report.get("format_version", 1), "The report")
    pretrained = bool(report["settings"]["options"].get("pretrained"))
    return {"pretrained": pretrained, **report, "format_version": version}


def migrate_card(card: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON of a model card in the current format."""
    card = _ADDED_CARD_FIELDS | card
    if check_format_version(card.get("format_version", 1), "The model card") == FORMAT_VERSION:
        return card
    # Format 1 did not store the group counts on which the error intervals depend.
    group_counts = {
        "group_count": card["validation"]["groups"],
        "class_group_counts": [row["groups"] for row in card["validation"]["per_class"]],
    }
    return {
        "images_with_patient_id": None,
        "synthetic": False,
        "intended_use": "",
        **card,
        "abstention": card["abstention"] | group_counts,
        "format_version": FORMAT_VERSION,
    }


def migrate_validation_details(details: dict[str, Any] | list[str]) -> dict[str, Any]:
    """Return an external validation's details file, in which format 1 listed only file names."""
    return {"seen_in_training": details} if isinstance(details, list) else details
