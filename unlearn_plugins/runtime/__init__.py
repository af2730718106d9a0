"""Devices, processes, memory, caches and remote services."""
