import pytest

from classifier_core.detection.scores import FieldOutcome, compute_mean_counts, score_fields
from classifier_core.reporting.count_figures import plot_bland_altman
from classifier_core.reporting.style import encode_figure

A, B, C = (0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10)
OUTCOMES = [
    # A correct detection, a duplicate of it, a mislabelled detection, and C undetected.
    FieldOutcome("s1", [A, B, C], ["x", "x", "y"], [A, (1, 1, 9, 9), B], ["x", "x", "y"]),
    FieldOutcome("s1", [A], ["y"], [A], [None]),
    FieldOutcome("s2", [], [], [B], ["x"]),
    FieldOutcome("s3", [A], ["x"], [], [], unfamiliar=True),
]


def test_scores_match_a_worked_example():
    scores = score_fields(OUTCOMES, ["x", "y", "z"])
    assert (scores.fields, scores.unfamiliar_fields, scores.unsure) == (3, 1, 1)
    assert (scores.finding.precision, scores.finding.recall) == (3 / 5, 3 / 4)
    assert (scores.finding.f1, scores.detections_per_box) == (6 / 9, 5 / 4)
    by_class = {name: (row.precision, row.recall) for name, row in scores.per_class.items()}
    assert by_class == {"x": (1 / 3, 1 / 2), "y": (0, 0), "z": (None, None)}
    assert (scores.labelled.precision, scores.labelled.recall) == (1 / 4, 1 / 4)
    first = scores.specimens[0]
    assert (first.fields, first.true["y"], first.counted["y"], first.unsure) == (2, 2, 1, 1)


def test_a_small_object_inside_a_large_box_matches_its_own_box():
    large, small = (0, 0, 100, 100), (70, 70, 80, 80)
    outcome = FieldOutcome("s", [large, small], ["x", "y"], [small, large], ["y", "x"])
    assert score_fields([outcome], ["x", "y"]).labelled.f1 == 1


def test_the_mean_per_field_includes_empty_fields():
    assert compute_mean_counts([{"x": 3, "y": 1}, {"x": 0, "y": 0}]) == {"x": 1.5, "y": 0.5}
    assert compute_mean_counts([]) == {}


def test_bland_altman_plots_differences_against_means_with_limits_of_agreement():
    outcomes = [
        FieldOutcome(str(count), [A] * 4, ["x"] * 4, [A] * count, ["x"] * count)
        for count in (3, 5, 7)
    ]
    axes = plot_bland_altman(score_fields(outcomes, ["x"])).axes[0]
    assert axes.collections[0].get_offsets().tolist() == [[3.5, -1], [4.5, 1], [5.5, 3]]
    assert [line.get_ydata()[0] for line in axes.lines] == pytest.approx([1, -2.92, 4.92])


@pytest.mark.parametrize("outcomes", [OUTCOMES, OUTCOMES[-1:]])
def test_class_names_stay_text_in_the_figure(outcomes):
    svg = encode_figure(plot_bland_altman(score_fields(outcomes, [r"$\frac$ <b>"])), "svg").decode()
    assert r"$\frac$ &lt;b&gt;" in svg
