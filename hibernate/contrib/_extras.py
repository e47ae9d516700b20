"""Check, as an adapter is imported, that its framework is there in a version that the adapter knows."""

from importlib import metadata

from packaging.requirements import Requirement

from hibernate.errors import MissingExtra


def require(extra: str) -> None:
    """The versions are those that pyproject.toml lists for the extra."""
    remedy = f"In hibernate's folder: pip install '.[{extra}]'"
    for wanted in map(Requirement, metadata.requires("hibernate-agents") or ()):
        marker = wanted.marker
        if not marker or not marker.evaluate({"extra": extra}) or marker.evaluate({"extra": ""}):
            continue
        try:
            installed = metadata.version(wanted.name)
        except metadata.PackageNotFoundError:
            raise MissingExtra(
                f"This adapter needs {wanted.name}, from the `{extra}` extra. {remedy}"
            ) from None
        if not wanted.specifier.contains(installed, prereleases=True):
            raise MissingExtra(
                f"{wanted.name} {installed} is not supported: this adapter needs {wanted.specifier}. {remedy}"
            )
