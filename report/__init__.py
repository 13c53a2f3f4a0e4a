"""Reports on the logs that the runtime writes."""
