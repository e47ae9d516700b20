"""Embedders and short cuts for tests of notes."""

import re
import zlib

import numpy

from hibernate.memory import note_access
from hibernate.storage.notes.namespace import Namespace, namespace_ref
from support.rotating import Meddled


def bag_of_words(texts, dimension=64):
    vectors = numpy.zeros((len(texts), dimension))
    for row, text in enumerate(texts):
        for word in re.findall(r"[a-z]+", text.lower()):
            vectors[row, zlib.crc32(word.encode()) % dimension] += 1
    return vectors


def book_of(namespace):
    store, keys = note_access._open_by_settings()
    return Namespace(store, keys, namespace_ref(keys, namespace))


def meddle(monkeypatch, **hooks):
    """With the store that notes use outside agents."""
    store, keys = note_access._open_by_settings()
    monkeypatch.setattr(note_access, "_open_by_settings", lambda: (Meddled(store, **hooks), keys))
