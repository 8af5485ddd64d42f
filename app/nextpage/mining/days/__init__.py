"""Keeps the sessions of each day, from which the local model of any period is mined on demand."""
