"""Circle and TFLite files, in three forms.

    bytes  -- container.unpack -->  ModelFile  -- verifier, reader -->  Subgraph  -- importer -->  graph IR
           <--  packer.pack    --              <--     writer      --             <-- exporter --

A `ModelFile` is everything in a file, whether or not it can run. A `Subgraph` is what its operators mean.
"""
