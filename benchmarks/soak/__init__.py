"""Berth beside kube-scheduler, under churn, failovers and a hostile tenant, with a referee."""
