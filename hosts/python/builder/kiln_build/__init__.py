"""Builds unchanged PyTorch extensions with the clang in the ziglang wheel. Users call it through
kiln.extension, `kiln with` and `kiln build`; docs/extensions.md describes those.
"""
