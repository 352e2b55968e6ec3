"""The admission webhook: it warns of pods that can never fit, and routes pods to Berth."""
