"""Methods that consist of a feature function and a scikit-learn estimator."""
