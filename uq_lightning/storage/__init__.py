"""Model files and records: writing them, and opening those of every release."""
