"""Template filters for the analyses of held-out predictions."""

from django import template

from classifier_core.evaluation.analyses import Analyses
from classifier_core.methods.base import ResultTable
from classifier_core.reporting.analyses.sections import build_subgroups

register = template.Library()


@register.filter
def list_subgroup_tables(analyses: Analyses) -> list[ResultTable]:
    return [table.display for table in build_subgroups(analyses).tables.values()]
