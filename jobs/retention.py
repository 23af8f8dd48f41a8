from datetime import datetime

from jobs.models import Installation, Job
from tasks.models import Token

_BATCH = 50


def prune(before: datetime) -> int:
    """Delete the jobs that ended before then, with their results, and return how many.

    The audit log stays, and so do the settings that are kept for new nodes.
    """
    old = Job.objects.filter(ended_at__lt=before).exclude(
        keep_for_new_nodes=True, cancelled_at=None
    )
    ids = list(old.values_list("pk", flat=True))
    for start in range(0, len(ids), _BATCH):  # Short transactions: agents write meanwhile.
        Job.objects.filter(pk__in=ids[start : start + _BATCH]).only("pk").delete()
    Installation.objects.filter(created_at__lt=before).delete()
    Token.objects.filter(scope=Token.Scope.ENROLLMENT, expires_at__lt=before).delete()
    return len(ids)
