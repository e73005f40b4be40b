"""Fuzzers for model files. docs/limits.md says how to run them."""
