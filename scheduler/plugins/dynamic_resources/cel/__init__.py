"""Device selectors, which are CEL expressions with the functions that Kubernetes adds."""
