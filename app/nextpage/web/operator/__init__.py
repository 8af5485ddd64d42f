"""The operator port: the API, the dashboard and metrics."""
