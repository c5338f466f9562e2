"""Solves candidates without some rows, scores those rows, and judges the scores."""
