"""From a graph of primitives to fused stages, and from scheduled loops to planned memory."""
