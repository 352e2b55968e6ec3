"""Manifests from files: reading and checking them, and what a cluster would make of them."""
