"""`berth top`: who holds the cluster's accelerators, who waits, and what is left."""
