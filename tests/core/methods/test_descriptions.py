import pytest

from classifier_core.methods import METHODS

#: One layer of 5 histograms with 59 bins each: 295 features.
NARROW = {"image_size": 32, "patch_sizes": (16,), "whole_image": True}


@pytest.mark.parametrize(
    ("options", "expected", "absent"),
    [
        ({"selector": "nca", "max_features": 1000}, "all were kept", "NCA"),
        ({"selector": "chi-square", "max_features": 295}, "all were kept", "chi-square"),
        ({"selector": "nca", "max_features": 100}, "kept the best 100.", "all were"),
        ({"selector": "chi-square", "max_features": 100}, "test kept the best 100.", "NCA"),
        ({"selector": "inca", "max_features": 1000}, "(100 to 295)", "1,000"),
        ({"selector": "inca", "min_features": 500, "max_features": 900}, "(295 to 295)", "500"),
        ({"selector": "chi-square+inca", "max_features": 1000}, "(100 to 295)", "chi-square"),
        ({"selector": "chi-square+inca", "max_features": 200}, "best 200; then", "to 295"),
        ({"selector": "nca", "max_features": 300, "patch_sizes": (8, 16)}, "were more", "all were"),
    ],
)
def test_only_the_selection_that_ran_is_described(options, expected, absent):
    description = METHODS["swin-lbp"](**NARROW | options).describe_settings()
    assert "295 features" in description
    assert expected in description
    assert absent not in description


PATCH_CHANGES = {
    "image_size": 128,
    "patch_sizes": (8,),
    "pyramid_levels": 2,
    "whole_image": False,
    "descriptors": ("hog",),
    "selector": "nca",
    "max_features": 150,
    "min_features": 30,
    "nca_solver": "full",
    "classifiers": ("knn",),
    "tuning_evaluations": 7,
    "tuning_per_second": True,
    "voting": False,
}
PATCH_BASE = {
    "image_size": 64,
    "patch_sizes": (8, 16, 32),
    "pyramid_levels": 1,
    "whole_image": True,
    "descriptors": ("lbp",),
    "selector": "inca",
    "max_features": 200,
    "min_features": 20,
    "classifiers": ("svm",),
    "tuning_evaluations": 5,
    "tuning_per_second": False,
    "voting": True,
}
FUSION_CHANGES = {"pretrained": True, "backbone": "0" * 64, "view_side": 84}
#: The options without which another has no effect.
PREREQUISITES = {"backbone": {"pretrained": True}, "view_side": {"backbone": "0" * 64}}
BASES = {"fusion": {}, "mscs": {"tuning_evaluations": 5}}


@pytest.mark.parametrize(
    ("name", "option"),
    [(name, option) for name in METHODS for option in METHODS[name].model_fields],
)
def test_every_option_changes_the_description(name, option):
    base = PREREQUISITES.get(option) or BASES.get(name, PATCH_BASE)
    changed = base | {option: (PATCH_CHANGES | FUSION_CHANGES)[option]}
    assert METHODS[name](**changed).describe_settings() != METHODS[name](**base).describe_settings()
