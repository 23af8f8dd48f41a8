from typing import Any

from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request

from tasks.access import is_admin
from tasks.api.authentication import PERSONAL_SCOPES
from tasks.models import Token


def program_token(request: Request) -> Token | None:
    """The caller's token, if the caller is a program that the view's `token_scopes` let in."""
    token = request.auth
    return token if isinstance(token, Token) and token.scope not in PERSONAL_SCOPES else None


class IsKnown(BasePermission):
    """The default: a person, or a program with one of the view's `token_scopes`."""

    def has_permission(self, request: Request, view: Any) -> bool:
        return request.user.is_authenticated or program_token(request) is not None


class IsProgram(BasePermission):
    message = "This route takes a program's token, not a person's."

    def has_permission(self, request: Request, view: Any) -> bool:
        return program_token(request) is not None


class IsAdmin(BasePermission):
    message = "Only an admin may do this."

    def has_permission(self, request: Request, view: Any) -> bool:
        return is_admin(request.user)


class IsAdminOrReading(IsAdmin):
    def has_permission(self, request: Request, view: Any) -> bool:
        if request.method in SAFE_METHODS:
            return request.user.is_authenticated
        return super().has_permission(request, view)
