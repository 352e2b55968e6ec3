"""Every write to an API server: Bindings, patches, evictions, conditions and events."""
