"""The durable store: S3, or a local folder."""
