"""Two replicas under churn, preemption and failovers, with a referee."""
