"""Builds, checks and publishes the release files. Each module says how it is run."""
