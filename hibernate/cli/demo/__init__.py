"""`hibernate demo`: real workers, really killed, judged by ledgers outside the agents."""

from hibernate.cli.demo.conversations import run_conversations
from hibernate.cli.demo.dispute import run_dispute

__all__ = ["run_conversations", "run_dispute"]
