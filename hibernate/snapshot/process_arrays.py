"""Save a view of a resource's or a module's array, so that it wakes as a view of that process's array."""

import re
from collections.abc import Mapping
from typing import Any

import numpy

from hibernate.snapshot.module_index import index
from hibernate.snapshot.module_lookup import Missing, Unmatched, place_text, report

Layout = tuple[tuple[int, ...], tuple[int, ...], Any]  # A shape, strides and a dtype.


def name_of(array: object, resources: Mapping[str, object]) -> str:
    """Return the name of a resource's or a module's array, for a message."""
    for name, resource in resources.items():
        if resource is array:  # The name begins with its kind, as in `["resource app:weights", ...]`.
            return re.sub(r'^\["resource (.*?)".*', r"\1()", name)
    return place_text(index.objects[id(array)].places[0])


def layout_of(array: Any) -> Layout:
    return array.shape, array.strides, array.dtype


def view_or_copy(
    whole: Any, name: str, copy: Any, layout: Layout, offset: int, strides: tuple[int, ...]
) -> Any:
    """Return a view of `whole` if that has the saved elements, and else report and return the copy.

    As with a module's list, neither is surely right if the elements here differ from those saved.
    """
    if isinstance(whole, numpy.ndarray) and layout_of(whole) == layout:
        flat = numpy.ndarray.view(whole, numpy.ndarray).ravel("K")
        view = numpy.ndarray.__new__(type(copy), copy.shape, copy.dtype, flat, offset, strides)
        if view.tobytes() == copy.tobytes():
            return view
    # `hibernate check` opens no resource, and has a stand-in of ours for each.
    if type(whole) is Missing or not type(whole).__module__.startswith("hibernate."):
        report(Unmatched(copy, f"{name}[...]", is_gone=type(whole) is Missing, is_edit=False))
    return copy
