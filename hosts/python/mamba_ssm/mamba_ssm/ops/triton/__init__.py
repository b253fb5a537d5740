"""Upstream writes these in Triton. Only the name remains, because callers import from it."""
