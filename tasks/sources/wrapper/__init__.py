"""The console's side of `trainvitals-agent run`."""
