"""Why a pod lacks devices, as records that explain, the hints and the audit put into words."""
