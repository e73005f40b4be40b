"""Circle and TFLite files. `reader` and `writer` convert between bytes and a `Subgraph`; `importer` and
`exporter` between a `Subgraph` and the graph IR."""
