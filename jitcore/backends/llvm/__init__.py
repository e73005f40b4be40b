"""The tuned CPU backend: explicit vectors through llvmlite, and one native call per invocation."""
