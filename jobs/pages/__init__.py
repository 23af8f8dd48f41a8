"""The pages of jobs, commands, agents and the audit log. They are for admins only."""
