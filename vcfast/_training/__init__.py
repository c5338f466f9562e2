"""The loss and the head, for training networks."""
