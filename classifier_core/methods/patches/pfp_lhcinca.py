"""PFP-LHCINCA: LPQ and HOG on a pyramid's patches, chi-square, INCA, five tuned classifiers."""

from classifier_core.methods.patches import settings as setting
from classifier_core.methods.patches.pipeline import PatchPipeline


class PfpLhcinca(PatchPipeline):
    name = paper = "pfp-lhcinca"
    title = "PFP-LHCINCA"
    summary = (
        "Texture and edges at five scales, and the best of five tuned classifiers. Published for "
        "ultrasound."
    )
    citations = (
        "Kaplan, Ekinci, Kaplan, Barua, Dogan, Tuncer, Tan, Arunkumar and Acharya (2022). "
        "PFP-LHCINCA: Pyramidal Fixed-Size Patch-Based Feature Extraction and Chi-Square Iterative "
        "Neighborhood Component Analysis for Automated Fetal Sex Classification on Ultrasound "
        "Images. Contrast Media & Molecular Imaging, 6034971. doi:10.1155/2022/6034971",
    )

    image_size: setting.ImageSize = 256
    patch_sizes: setting.PatchSizes = (16,)
    pyramid_levels: setting.PyramidLevels = 5
    whole_image: setting.WholeImage = False
    descriptors: setting.Descriptors = ("lpq", "hog")
    selector: setting.Selector = "chi-square+inca"
    max_features: setting.MaxFeatures = 1000
    classifiers: setting.Classifiers = ("knn", "svm", "discriminant", "naive-bayes", "tree")
    tuning_evaluations: setting.TuningEvaluations = 100
    voting: setting.Voting = False
