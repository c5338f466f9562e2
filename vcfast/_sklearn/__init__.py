"""The scikit-learn face: the estimators, and everything that only they need."""
