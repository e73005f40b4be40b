"""An atheris target: whatever the bytes, they load, describe themselves and save, or raise a ModelError.

    python -m tests.fuzz.reader CORPUS_DIRECTORY -max_total_time=1800

The directory keeps what earlier runs found. Other arguments go to libFuzzer.
"""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path


def examine(data, directory):
    import jitcore
    from jitcore.serialize import summary
    from tests.fuzz.seeds import CUSTOM

    with contextlib.suppress(jitcore.ModelError):
        model = jitcore.load(data, "llvm", custom=CUSTOM)
        json.dumps(model.summary(), allow_nan=False)
        assert all(line.isprintable() for line in summary.lines(model.summary()))
        assert repr(model) and None not in (*model.metadata, *model.signatures)
        path = os.path.join(directory, "again.tflite" if len(data) % 2 else "again.circle")
        jitcore.save(model, path)
        try:
            jitcore.load(path, "llvm", custom=CUSTOM)
        except jitcore.ModelError as error:
            raise AssertionError(f"what was saved does not load: {error}") from None


def main():
    import atheris

    with atheris.instrument_imports(
        include=["jitcore.serialize", "jitcore.model", "flatbuffers.flexbuffers"]
    ):
        from tests.fuzz.seeds import seeds

        corpus = Path(sys.argv[1])
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (corpus / f"seed{number}").write_bytes(seed.data)
    with tempfile.TemporaryDirectory() as directory:
        arguments = [sys.argv[0], "-max_len=8192", "-timeout=60", *sys.argv[1:]]  # the last of a kind counts
        atheris.Setup(arguments, lambda data: examine(data, directory))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
