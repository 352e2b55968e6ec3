"""The HTTP client for an API server, with its credentials, errors and rate limit."""
