"""The cluster as columns and indexes."""
