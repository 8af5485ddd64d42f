"""The Faust agents and Kafka clients. No other package imports faust or aiokafka."""
