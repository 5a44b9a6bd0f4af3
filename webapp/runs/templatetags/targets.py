"""Template tags for a report's cohort, target and held-out sites."""

from django import template

from classifier_core.inference.card import Card
from classifier_core.methods.base import ResultTable
from classifier_core.reporting import targets
from classifier_core.reporting.report import Report

register = template.Library()


@register.simple_tag
def describe_study(report: Report) -> list[str]:
    return [*targets.describe_study(report), *targets.describe_target_results(report)]


@register.simple_tag
def build_target_tables(report: Report) -> list[ResultTable]:
    return list(targets.build_target_tables(report).values())


@register.simple_tag
def build_test_tables(report: Report) -> list[ResultTable]:
    tables = targets.build_target_tables(report)
    return [table for name, table in tables.items() if name.startswith("test-")]


@register.simple_tag
def build_card_tables(card: Card) -> list[ResultTable]:
    tables = [targets.build_findings_table(card.findings, "validation")] if card.findings else []
    return tables + (
        [targets.build_grades_table(card.ordinal, "validation")] if card.ordinal else []
    )
