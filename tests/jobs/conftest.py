from datetime import timedelta

import pytest
from django.utils import timezone
from rest_framework.test import APIClient

from jobs.background import advance_jobs
from tasks.models import Cluster
from tests.rigs.fleet import Jobs


@pytest.fixture
def cluster(db):
    return Cluster.objects.create(name="default")


@pytest.fixture
def jobs(cluster, admin_user):
    client = APIClient()
    client.force_login(admin_user)
    return Jobs(client)


@pytest.fixture
def pass_time(monkeypatch):
    """Move the console's clock on, and let Celery's function run."""

    def move(seconds):
        later = timezone.now() + timedelta(seconds=seconds)
        monkeypatch.setattr(timezone, "now", lambda: later)
        advance_jobs()

    return move
