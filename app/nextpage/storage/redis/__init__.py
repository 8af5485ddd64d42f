"""The model and the precomputed predictions in Redis. No other package imports redis."""
