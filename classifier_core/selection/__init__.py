"""Feature selection. The functions need no scikit-learn; ``estimators`` wraps them for it."""
