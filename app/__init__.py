"""The REST API, the dashboard and the `apportion` command."""
