"""The errors that keep a soak from giving a verdict."""

from hibernate.errors import HibernateError


class SoakFailed(HibernateError):
    """The soak could not be carried out. That says nothing about the agents."""


class UnmockedEffect(SoakFailed):
    """An agent came to an effect that the scenario neither mocks nor names as real, and did not make it."""
