"""Devices, their memory, arrays and variable cells."""
