from classifier_core.reporting.score_figures import plot_abstention, plot_confusion_matrix
from classifier_core.reporting.style import apply_style


def test_long_names_that_differ_only_in_the_middle_stay_apart():
    classes = [f"squamous epithelial {kind} cell of the urinary tract" for kind in ("big", "small")]
    (axes,) = plot_confusion_matrix(classes, [[1, 0], [0, 1]]).axes
    assert len({tick.get_text() for tick in axes.get_xticklabels()}) == 2


def test_a_legend_of_long_names_stays_inside_its_figure(example_run):
    abstention = example_run.load_report().abstention
    names = [f"{name} pattern of the nucleus, grade 2" for name in abstention.classes]
    with apply_style():
        figure = plot_abstention(abstention.model_copy(update={"classes": names}))
        figure.draw_without_rendering()
        assert figure.legends[0].get_window_extent().width <= figure.bbox.width
