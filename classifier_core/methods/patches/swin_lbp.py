"""Swin-LBP: LBP on six sizes of patch, NCA, a cubic SVM for each size, and a vote."""

from classifier_core.methods.patches import settings as setting
from classifier_core.methods.patches.pipeline import PatchPipeline


class SwinLbp(PatchPipeline):
    name = paper = "swin-lbp"
    title = "Swin-LBP"
    summary = "Texture in patches of six sizes, which then vote. Published for urine sediment."
    citations = (
        "Erten, Barua, Tuncer, Dogan, Baygin, Tuncer, Tan and Acharya (2023). "
        "Swin-LBP: a competitive feature engineering model for urine sediment classification. "
        "Neural Computing and Applications, 21621-21632. doi:10.1007/s00521-023-08919-w",
    )

    image_size: setting.ImageSize = 240
    patch_sizes: setting.PatchSizes = (30, 40, 48, 60, 80, 120)
    pyramid_levels: setting.PyramidLevels = 1
    whole_image: setting.WholeImage = True
    descriptors: setting.Descriptors = ("lbp",)
    selector: setting.Selector = "nca"
    max_features: setting.MaxFeatures = 295
    classifiers: setting.Classifiers = ("svm",)
    tuning_evaluations: setting.TuningEvaluations = 0
    voting: setting.Voting = True
