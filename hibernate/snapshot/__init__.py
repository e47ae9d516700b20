"""Turn objects into sealed chunks and back, with no I/O of its own."""
