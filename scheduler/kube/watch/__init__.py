"""Listing objects in pages, and then watching them."""
