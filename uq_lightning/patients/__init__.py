"""Grouping images by patient, and screening decisions. It needs only NumPy, and an export has a copy of it."""
