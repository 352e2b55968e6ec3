"""All talk with an API server."""
