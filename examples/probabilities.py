"""Class probabilities, calibrated on held-out scores."""

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import vcfast

x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
model = vcfast.KernelSelector(probability=True).fit(x, y)

probabilities = model.predict_proba(x_test)
print(f"accuracy {model.score(x_test, y_test):.1%}, log loss {log_loss(y_test, probabilities):.3f}")
