from django.dispatch import Signal

# Sent in the Celery worker, with `cluster` and `now`, once a cluster's recent tiles, events and
# usage are up to `now`. Pass that `now` to readers, and they need no query.
swept = Signal()
