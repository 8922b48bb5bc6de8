"""The operations on clusters: the one way in for the dashboard, the commands and the API."""
