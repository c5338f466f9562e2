"""Turns candidates into held-out scores, and those into metrics and a calibration."""
