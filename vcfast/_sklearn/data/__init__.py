"""The user's rows, labels and weights, checked once, and which rows are held out together."""
