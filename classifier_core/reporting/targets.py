"""Sentences and tables about a run's cohort, its target and its held-out sites."""

from classifier_core.evaluation.scores import Binary, Estimate, Score
from classifier_core.formatting import format_list
from classifier_core.inference.target import FindingScores, OrdinalScores, SiteScores, Target
from classifier_core.methods.base import ResultTable
from classifier_core.reporting.analyses.exhibits import format_estimate
from classifier_core.reporting.report import Report
from classifier_core.reporting.wording import get_unit_noun
from classifier_core.text import format_count

_Cell = str | int | float | None
_MAX_NAMED_FINDINGS = 5


def describe_study(report: Report) -> list[str]:
    """Return the sentences of the methods paragraph."""
    sentences = []
    if names := report.cohort.datasets:
        sentences.append(
            f"The datasets {format_list(names)} were combined, each as a site. Patient identifiers "
            "were not matched between them, and identical images were kept in one fold."
        )
    if conditions := report.settings.get("where"):
        sentences.append(
            f"The cohort was restricted to images with {format_list(conditions)}; those without a "
            "value were excluded."
        )
    if report.target:
        sentences += describe_target(report.target)
    if sites := report.sites:
        sentences.append(
            f"Each of the {len(sites.per_site)} values of “{sites.column}” was held out in turn, "
            "and the held-out predictions were pooled."
        )
        if any(site.withheld_images for site in sites.per_site):
            sentences.append(
                "Images that shared a patient, a source file or a copy with the held-out value "
                "were left out of that fit."
            )
    return sentences


def describe_target(target: Target) -> list[str]:
    sentences = (
        [f"The target was taken from the column “{target.column}”."] if target.column else []
    )
    if target.merged_classes:
        positive, negative = (
            f"“{name}”" + (f" ({format_list(members)})" if members != [name] else "")
            for name, members in target.merged_classes.items()
        )
        sentences.append(f"The model was trained to tell {positive} from {negative}.")
    if target.grades:
        sentences.append(
            f"The grades {format_list(target.grades)} were learnt as separate classes, and scored "
            "in this order by Cohen's weighted kappa, with a jackknife interval on Fisher's z."
        )
    if target.findings:
        positive, negative = target.finding_classes
        sentences.append(
            f"For each of {len(target.findings)} findings ({format_list(target.findings)}), a "
            "classifier was fitted and calibrated on the same features and folds, without the "
            "images for which that finding was unknown. A further one, to which all other scores "
            f"refer, told “{positive}” from “{negative}”."
        )
        if not target.main_finding:
            sentences.append(
                f"An image counted as “{negative}” if none was recorded as present, and the "
                f"probability of “{positive}” was raised to that of the most probable finding."
            )
    return sentences


def describe_exclusions(report: Report) -> list[str]:
    """Return a line for each reason for which images that were read are not in the study."""
    steps = (step for step in report.cohort.flow if step.stage == "cohort")
    return [
        f"Excluded {format_count(exclusion.count, 'image')}: {exclusion.reason}."
        for step in steps
        for exclusion in step.exclusions
    ]


def describe_findings(findings: FindingScores) -> str:
    """Return the end of a sentence on each finding's AUC, or on the extremes of many."""
    rows = [row for row in findings.per_finding if row.auc.value is not None]
    rows.sort(key=lambda row: -(row.auc.value or 0))
    aucs = [f"{format_estimate(row.auc, 'decimal', '95% CI ')} for {row.name}" for row in rows]
    details = (
        f"from {aucs[-1]} to {aucs[0]}" if len(rows) > _MAX_NAMED_FINDINGS else format_list(aucs)
    )
    return (
        f"the mean AUC of {format_count(len(rows), 'finding')} was {findings.macro_auc:.3f}: "
        f"{details}."
    )


def describe_target_results(report: Report) -> list[str]:
    """Return the sentences of the results paragraph."""
    sentences = []
    for subset, ordinal, findings in (
        ("In cross-validation", report.ordinal, report.findings),
        ("On the test set", report.test_ordinal, report.test_findings),
    ):
        if ordinal:
            kappa = format_estimate(ordinal.quadratic_kappa, "decimal", "95% CI ")
            sentences.append(f"{subset}, the quadratic weighted kappa was {kappa}.")
        if findings and findings.macro_auc is not None:
            sentences.append(f"{subset}, {describe_findings(findings)}")
    if (sites := report.sites) and report.findings:
        aucs = sorted(
            (site.findings.macro_auc, site.value)
            for site in sites.per_site
            if site.findings and site.findings.macro_auc is not None
        )
        if len(aucs) > 1:
            low, high = (f"{auc:.3f} ({value})" for auc, value in (aucs[0], aucs[-1]))
            sentences.append(
                f"By held-out “{sites.column}”, the mean AUC ranged from {low} to {high}."
            )
    elif sites:
        scored = [site for site in sites.per_site if _has_several_classes(site.score)]
        if len(scored) > 1:
            scored.sort(key=lambda site: site.score.balanced_accuracy)
            low, high = (
                f"{site.score.balanced_accuracy:.1%} ({site.value})"
                for site in (scored[0], scored[-1])
            )
            sentences.append(
                f"By held-out “{sites.column}”, the balanced accuracy ranged from {low} to {high}."
            )
        sentences += [
            f"Only “{site.value}” had {format_list(site.unseen_classes)}, so the fit without it "
            "misclassified all of those images."
            for site in sites.per_site
            if site.unseen_classes
        ]
    return sentences


def build_target_tables(report: Report) -> dict[str, ResultTable]:
    """Return the tables by file name. An estimate is one text cell, with its 95% interval."""
    tables = {}
    for prefix, subset, ordinal, findings in (
        ("", "validation", report.ordinal, report.findings),
        ("test-", "test set", report.test_ordinal, report.test_findings),
    ):
        if findings:
            tables[f"{prefix}finding-scores"] = build_findings_table(findings, subset)
        if ordinal:
            tables[f"{prefix}grades"] = build_grades_table(ordinal, subset)
    if report.sites:
        tables["sites"] = _build_sites_table(report, report.sites)
    return tables


def build_findings_table(findings: FindingScores, subset: str) -> ResultTable:
    return ResultTable(
        title=f"Each finding ({subset})",
        columns=["Finding", "Images", "With the finding", "AUC (95% CI)"],
        rows=[
            [row.name, row.images, row.positive_images, format_estimate(row.auc, "decimal")]
            for row in findings.per_finding
        ],
    )


def build_grades_table(ordinal: OrdinalScores, subset: str) -> ResultTable:
    return ResultTable(
        title=f"Agreement of the grades ({subset})",
        columns=["Measure", "Value (95% CI)"],
        rows=[
            ["Quadratic weighted kappa", format_estimate(ordinal.quadratic_kappa, "decimal")],
            ["Linear weighted kappa", format_estimate(ordinal.linear_kappa, "decimal")],
            ["At most one grade off", format_estimate(ordinal.within_one_grade)],
        ],
    )


def _build_sites_table(report: Report, sites: SiteScores) -> ResultTable:
    def build_cells(
        score: Score,
        patient_count: int | None,
        binary: Binary | None,
        ordinal: OrdinalScores | None,
        findings: FindingScores | None,
    ) -> dict[str, _Cell]:
        cells: dict[str, _Cell] = {"Images": score.images}
        if report.grouped:
            cells[get_unit_noun(report, plural=True).capitalize()] = patient_count
        if findings:
            cells["Mean AUC of the findings"] = format_estimate(
                Estimate(value=findings.macro_auc, interval=None), "decimal"
            )
        elif _has_several_classes(score):
            cells["Balanced accuracy"] = format_estimate(score.get_estimate("balanced_accuracy"))
        if report.binary and not findings:
            for row in score.per_class:
                is_positive = row.name == report.binary.positive_class
                title = "Sensitivity" if is_positive else "Specificity"
                cells[title] = format_estimate(row.sensitivity)
            # In this order, whichever class comes first.
            cells["Specificity"] = cells.pop("Specificity")
        if binary and not findings:
            cells["AUC"] = format_estimate(binary.auc, "decimal")
        if ordinal:
            cells["Quadratic kappa"] = format_estimate(ordinal.quadratic_kappa, "decimal")
        return cells

    pooled = build_cells(
        report.validation,
        report.provenance.patient_count,
        report.binary,
        report.ordinal,
        report.findings,
    )
    rows: list[list[_Cell]] = []
    for site in sites.per_site:
        cells = build_cells(
            site.score, site.patient_count, site.binary, site.ordinal, site.findings
        )
        rows.append([site.value, *map(cells.get, pooled)])
    rule = ", without the screening cut-off" if report.screening else ""
    return ResultTable(
        title=f"Each value of “{sites.column}” held out in turn{rule} (95% CI)",
        columns=["Held out", *pooled],
        rows=[*rows, ["All, pooled", *pooled.values()]],
    )


def _has_several_classes(score: Score) -> bool:
    return sum(row.images > 0 for row in score.per_class) > 1
