"""Packets to flows and events: frames, then headers, then conversations, then their messages.

Numba loads slowly, so the modules with kernels are imported only once a capture is met.
"""
