"""The cluster's nodes, placed pods and other objects, as NumPy arrays and indexes.

A node has a *row*, its position in every per-node array. A placed pod has a *slot*, likewise.
"""
