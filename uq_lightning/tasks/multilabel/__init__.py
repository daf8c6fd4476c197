"""Several findings for each image."""
