"""The real engine, with the rest of a cluster played around it. Start at `simulation.simulate`."""
