"""Multi-label prediction: a two-class fit of the method for each finding, on shared features."""

from dataclasses import dataclass, field, replace

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.logistic_calibration import LogisticCalibration
from classifier_core.features.table import Features
from classifier_core.inference.calibration import Calibrator, Decisions
from classifier_core.methods.base import MethodOutput, Predictor
from classifier_core.serialization import storable

_KEY_PREFIX = "finding:"


def get_finding_scores(output: MethodOutput, name: str) -> Array:
    """Return a finding's scores, of shape (n_rows, n_members, 2). Class 1 is "present"."""
    return output.extras[_KEY_PREFIX + name]


@storable("multi-label-calibrator")
@dataclass(frozen=True)
class MultiLabelCalibrator(Calibrator):
    """Calibrates the findings too, and keeps the classes' probabilities consistent with them.

    It has no cut-off, because a multi-label run takes no target sensitivity.
    """

    findings: dict[str, LogisticCalibration] = field(default_factory=dict)
    #: The index of the class that a finding implies.
    implied_class: int = 0
    #: The findings that imply it: all of them for "any finding".
    implying_findings: list[str] = field(default_factory=list)

    def predict_findings(self, output: MethodOutput) -> dict[str, Array]:
        """Return each finding's probabilities, of shape (n_rows,)."""
        return {
            name: calibration.predict_probabilities(get_finding_scores(output, name))[:, 1]
            for name, calibration in self.findings.items()
        }

    def predict_labels(self, output: MethodOutput) -> Decisions:
        findings = self.predict_findings(output)
        bounds = [findings[name] for name in self.implying_findings]
        if len(bounds) > 1:  # Otherwise the class is that finding, and has its probability.
            bounds.append(super().predict_labels(output).probabilities[:, self.implied_class])
        implied = np.max(bounds, axis=0)
        probabilities = np.column_stack([1 - implied, 1 - implied])
        probabilities[:, self.implied_class] = implied
        return Decisions(output.labels, probabilities)


@storable("multi-label")
@dataclass(frozen=True)
class MultiLabelPredictor(Predictor):
    """Predicts as ``main`` does, with the scores of each finding in ``MethodOutput.extras``."""

    main: Predictor
    findings: dict[str, Predictor]

    def predict(self, features: Features) -> MethodOutput:
        output = self.main.predict(features)
        scores = {
            _KEY_PREFIX + name: predictor.predict(features).scores
            for name, predictor in self.findings.items()
        }
        return replace(output, extras=output.extras | scores)

    def export_features(self, features: Features) -> tuple[list[str], Array]:
        return self.main.export_features(features)
