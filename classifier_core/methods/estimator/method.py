"""The base class of methods that are a feature function, a scikit-learn estimator, or both."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from classifier_core.arrays import Image
from classifier_core.features.extractor import Extractor
from classifier_core.features.function import FUNCTION_BLOCK, FunctionExtractor
from classifier_core.features.fusion.extractor import FusionExtractor
from classifier_core.methods import find_method_plugins
from classifier_core.methods.base import FitResult, Method, TrainingSet
from classifier_core.methods.estimator import predictor  # noqa: F401  (registers storable classes)
from classifier_core.plugins import PluginError, compute_plugin_hash, describe_exception

#: An assumption: a feature function's width is unknown before it runs.
_ASSUMED_FEATURE_COUNT = 2000


class EstimatorMethod(Method):
    """Override ``compute_features``, ``build_estimator`` or both. Fields become settings."""

    citations: ClassVar[tuple[str, ...]] = ()

    def compute_features(self, image: Image) -> ArrayLike:
        """Return the features of one image. Unless it is overridden, Fusion's are used."""
        raise NotImplementedError

    def build_estimator(self) -> Any:
        """Return an unfitted classifier: by default, logistic regression on scaled features."""
        from classifier_core.methods.estimator.fitting import build_default_estimator

        return build_default_estimator()

    @property
    def _uses_own_features(self) -> bool:
        return type(self).compute_features is not EstimatorMethod.compute_features

    @cached_property
    def _function_extractor(self) -> FunctionExtractor:
        plugin_hash = compute_plugin_hash(find_method_plugins()[self.name])
        cache_key = f"{plugin_hash} {self.model_dump_json()}"
        return FunctionExtractor(self.compute_features, f"of {self.title}", cache_key)

    def build_extractors(self) -> Sequence[Extractor]:
        return [self._function_extractor if self._uses_own_features else FusionExtractor()]

    def check_dependencies(self) -> None:
        from classifier_core.methods.estimator.fitting import validate_estimator

        try:
            estimator = self.build_estimator()
        except PluginError:
            raise
        except Exception as error:
            raise PluginError(
                f"{self.title} cannot build its estimator ({describe_exception(error)})."
            ) from error
        validate_estimator(estimator)

    def fit(self, training: TrainingSet) -> FitResult:
        from classifier_core.methods.estimator.fitting import fit_estimator

        blocks = (FUNCTION_BLOCK,) if self._uses_own_features else FusionExtractor.block_names
        return fit_estimator(self.build_estimator(), blocks, training)

    def describe_settings(self) -> str:
        function_title = f"of {self.title}" if self._uses_own_features else None
        return describe_estimator_method(function_title, format_estimator(self.build_estimator()))

    def estimate_memory(self, n_images: int, n_classes: int) -> int:
        # The float64 matrix, and two transformed copies.
        return 400_000_000 + 3 * 8 * n_images * _ASSUMED_FEATURE_COUNT


def format_estimator(estimator: Any) -> str:
    return " ".join(repr(estimator).split())


def describe_estimator_method(function_title: str | None, estimator: str) -> str:
    """Describe a method for a methods paragraph. ``function_title=None`` means Fusion's blocks."""
    source = f"the feature function {function_title}" if function_title else "Fusion's features"
    return (
        f"Each image was described by {source}, and classified by {estimator}, which was fitted "
        "anew on the training images of each fold."
    )
