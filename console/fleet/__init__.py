"""What needs both batch jobs and monitoring."""
