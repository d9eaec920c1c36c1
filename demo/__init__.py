"""Proof: a live shop, its faults, stand-ins for chat, and benchmarks."""
