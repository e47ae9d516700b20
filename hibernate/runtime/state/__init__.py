"""One loaded agent: its working copy, inbox and journal."""
