"""From a Python function and its arguments to a graph, and the guards under which the graph is valid."""
