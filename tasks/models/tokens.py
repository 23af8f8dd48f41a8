import hashlib
import secrets
from typing import Any

from django.conf import settings
from django.db import models
from django.utils import timezone

from tasks.models.inventory import Cluster


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


class Token(models.Model):
    """A bearer credential of a person or a program. Only its hash is kept."""

    class Scope(models.TextChoices):
        FULL = "full", "Read and write"
        READ = "read", "Read only"
        DISCOVERY = "discovery", "Service discovery only"
        REPORTER = "reporter", "Report a cluster's tasks"
        METRICS = "metrics", "The console's own metrics"
        ENROLLMENT = "enrollment", "Enrol agents"
        AGENT = "agent", "One node's agent"
        SIGN_IN = "sign-in", "Sign in once"

    name = models.CharField(max_length=100, blank=True)
    digest = models.CharField(max_length=64, unique=True)
    scope = models.CharField(max_length=20, choices=Scope, default=Scope.FULL)
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, null=True, blank=True, related_name="tokens"
    )
    cluster = models.ForeignKey(Cluster, models.CASCADE, null=True, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)
    last_used_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.name or self.scope

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    @classmethod
    def issue(cls, **fields: Any) -> tuple["Token", str]:
        """Create a token and return it with its secret, which cannot be read again."""
        secret = f"tv_{secrets.token_urlsafe(32)}"
        return cls.objects.create(digest=digest_of(secret), **fields), secret

    @classmethod
    def find(cls, secret: str) -> "Token | None":
        """Return the token with this secret, unless it has expired or was revoked."""
        found = cls.objects.select_related("user__identity").filter(digest=digest_of(secret))
        return next(
            (one for one in found.order_by() if not (one.revoked_at or one.has_expired)), None
        )
