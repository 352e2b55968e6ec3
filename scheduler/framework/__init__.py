"""What a plugin is, its extension points, and the runner of a profile's plugins."""
