"""Why a pod or a gang waits: what explain, simulate, hints and the webhook share."""
