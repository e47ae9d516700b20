"""The parts of scripts/build-languages."""
