"""The status that a running scheduler keeps on PodGroups. Each API's has a module."""
