"""The storage of a namespace's notes: sealed pages, and a head that lists them."""
