from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django_htmx.http import HttpResponseClientRedirect
from rest_framework.exceptions import AuthenticationFailed

from tasks.api.authentication import PERSONAL_SCOPES, bearer_token


class SignInRequired(LoginRequiredMiddleware):
    """Every page needs a sign-in unless it is marked `login_not_required`.

    A personal token may read pages too, so that a script can fetch a task's report.
    """

    def handle_no_permission(  # type: ignore[override]
        self, request: HttpRequest, view_func: Callable[..., Any]
    ) -> HttpResponseBase | None:
        if request.method in ("GET", "HEAD") and (person := _token_owner(request)):
            request.user = person
            return None
        if current := request.headers.get("HX-Current-URL"):
            # htmx would put the sign-in page inside the part that it was refreshing.
            page = urlsplit(current)._replace(scheme="", netloc="").geturl()
            return HttpResponseClientRedirect(redirect_to_login(page).url)
        return super().handle_no_permission(request, view_func)


def _token_owner(request: HttpRequest) -> Any:
    try:
        token = bearer_token(request)
    except AuthenticationFailed:
        return None
    return token.user if token and token.scope in PERSONAL_SCOPES else None
