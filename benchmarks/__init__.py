"""hibernate beside its peers, in one interleaved run. See docs/performance.md."""
