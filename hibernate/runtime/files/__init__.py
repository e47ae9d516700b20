"""The workspaces of one loaded agent."""
