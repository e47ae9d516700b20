"""Workspaces: folders that are saved with their agent."""
