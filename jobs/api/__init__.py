"""The REST API of commands, jobs, agents and the audit log. It is for admins only."""
