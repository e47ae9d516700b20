"""Carry out each kind of boundary: tool calls, waits, approvals and children."""
