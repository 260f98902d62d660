"""Writes the package's modules that follow from the public headers."""
