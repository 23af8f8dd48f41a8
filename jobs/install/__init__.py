"""Getting the agent onto nodes: the one-line script, or Celery over SSH."""
