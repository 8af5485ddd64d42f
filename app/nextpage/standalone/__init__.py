"""`nextpage serve`: the worker's pipeline, with a local queue in place of Kafka and a file in place of Redis."""
