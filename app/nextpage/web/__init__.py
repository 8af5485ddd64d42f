"""HTTP, the dashboard and the browser script."""
