"""Why a pod has no node, or which it would get."""
