"""Typed records of Kubernetes objects, quantities, selectors and configuration."""
