"""Who an image belongs to, and what is decided for them. It needs only NumPy, and an export has a copy of it."""
