"""The web console and the HTTP API. They need the `console` extra."""
