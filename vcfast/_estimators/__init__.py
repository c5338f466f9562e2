"""The scikit-learn estimators. Nothing outside this folder imports scikit-learn at load time."""
