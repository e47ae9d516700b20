"""What keeps a soak from giving a verdict."""

from hibernate.errors import HibernateError


class SoakFailed(HibernateError):
    """The soak could not be carried out. That says nothing about the agents."""
