"""The volume plugins, with the storage objects that they watch and their table."""
