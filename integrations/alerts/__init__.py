"""Alerts from monitoring systems, and the services that they are about."""
