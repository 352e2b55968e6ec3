"""Explanations, fixes, simulation and audit. They ask the engine, and change no cluster."""
