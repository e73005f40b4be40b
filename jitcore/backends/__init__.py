"""Backends spell the loop IR for one toolchain, compile it and run it. None knows an operator."""
