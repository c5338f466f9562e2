"""Reads single strings as people write them: as numbers, times, or the levels of a category."""
