"""The method made of the estimator and feature function that a script passes to ``train``."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from pydantic import PrivateAttr

from classifier_core.features.extractor import Extractor
from classifier_core.features.function import FeatureFunction, FunctionExtractor
from classifier_core.methods import CUSTOM_METHOD
from classifier_core.methods.estimator.method import (
    EstimatorMethod,
    describe_estimator_method,
    format_estimator,
)
from classifier_core.plugins import PluginError


class CustomMethod(EstimatorMethod):
    """Its fields only describe the objects, which exist in the calling process alone."""

    name: ClassVar[str] = CUSTOM_METHOD
    summary: ClassVar[str] = "An estimator or feature function that was passed to the library."

    #: The estimator's ``repr``.
    estimator: str = ""
    #: The function's name, or None for Fusion's features.
    feature_function: str | None = None

    _estimator: Any = PrivateAttr(None)
    _extractor: FunctionExtractor | None = PrivateAttr(None)

    @classmethod
    def from_objects(cls, estimator: Any, feature_function: FeatureFunction | None) -> Self:
        """Build the method. None selects the default estimator, or Fusion's features."""
        from classifier_core.methods.estimator import fitting

        if estimator is None:
            estimator = fitting.build_default_estimator()
        fitting.validate_estimator(estimator)
        name = None if feature_function is None else _get_function_name(feature_function)
        method = cls(estimator=format_estimator(estimator), feature_function=name)
        method._estimator = estimator
        method.bind_feature_function(feature_function)
        return method

    def bind_feature_function(self, function: FeatureFunction | None) -> None:
        if function is not None and self.feature_function:
            self._extractor = FunctionExtractor(function, self.feature_function)

    @property
    def title(self) -> str:  # type: ignore[override]
        classifier = self._estimator
        while steps := getattr(classifier, "steps", None):
            classifier = steps[-1][1]
        classifier_name = "Custom estimator" if classifier is None else type(classifier).__name__
        return f"{classifier_name} on {self.feature_function or 'Fusion features'}"

    @property
    def _uses_own_features(self) -> bool:
        return self.feature_function is not None

    def build_extractors(self) -> Sequence[Extractor]:
        if not self._uses_own_features:
            return super().build_extractors()
        if self._extractor is None:
            raise PluginError(
                f"This model needs the feature function {self.feature_function}, which a model "
                "file cannot contain. Pass it as load_model(path, feature_function=...), or "
                "register it as a plug-in and retrain."
            )
        return [self._extractor]

    def build_estimator(self) -> Any:
        if self._estimator is None:
            raise PluginError(
                "A custom method runs only from the library: pass estimator or feature_function "
                "to classifier_core.train, or register it as a plug-in."
            )
        return self._estimator

    def describe_settings(self) -> str:
        return describe_estimator_method(self.feature_function, self.estimator)


def _get_function_name(function: Any) -> str:
    if not callable(function):
        raise PluginError(f"feature_function={function!r} is not callable.")
    function = getattr(function, "func", function)  # functools.partial
    return str(getattr(function, "__name__", type(function).__name__))
