"""The intermediate representations: expressions, then the graph, stage and loop levels built on them."""
