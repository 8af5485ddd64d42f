"""Seeded schedules of faults against real Kafka and Redis. `make chaos` runs them."""
