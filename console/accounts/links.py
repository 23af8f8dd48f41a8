"""Links that sign a person in once, so that no password has to be handed over."""

from datetime import timedelta
from urllib.parse import urlencode

from django.conf import settings
from django.contrib.auth.models import User
from django.utils import timezone

from tasks.models import Token

LINK_LIFETIME = timedelta(hours=24)


def sign_in_link(user: User, base_url: str = "") -> str:
    _, secret = Token.issue(
        user=user, scope=Token.Scope.SIGN_IN, expires_at=timezone.now() + LINK_LIFETIME
    )
    return f"{base_url or settings.PUBLIC_URL}/sign-in/link/?{urlencode({'token': secret})}"


def redeem(secret: str) -> User | None:
    token = Token.find(secret)
    if not (token and token.scope == Token.Scope.SIGN_IN and token.user and token.user.is_active):
        return None
    # Of two requests at once, only one deletes the row.
    deleted, _ = Token.objects.filter(pk=token.pk).delete()
    return token.user if deleted else None
