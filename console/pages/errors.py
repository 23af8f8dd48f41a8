"""Errors as JSON under `/api/`, and as pages elsewhere."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string


def error_response(request: HttpRequest, status: int, title: str, detail: str) -> HttpResponse:
    if request.path.startswith("/api/"):
        return JsonResponse({"detail": detail}, status=status)
    context = {"status": status, "title": title, "detail": detail}
    # The full frame reads the database, which may be what failed.
    if status in (403, 404) and hasattr(request, "user") and request.user.is_authenticated:
        page = render_to_string("errors/in_frame.html", context, request)
    else:
        page = render_to_string("errors/bare.html", context)
    return HttpResponse(page, status=status)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    detail = {
        "DisallowedHost": "The console does not answer under this host name. "
        "An admin sets it in TRAINVITALS_PUBLIC_URL.",
        "TooManyFieldsSent": "The request has too many fields.",
    }.get(type(exception).__name__, "The request could not be read.")
    return error_response(request, 400, "Bad request", detail)


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error_response(request, 403, "Not allowed", str(exception) or "You may not do this.")


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    detail = "Nothing was changed. Go back, reload the page and try again; cookies must be on."
    return error_response(request, 403, "This form has expired", detail)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    detail = "There is nothing at this address, or it belongs to a team that you are not in."
    return error_response(request, 404, "Not found", detail)


def server_error(request: HttpRequest) -> HttpResponse:
    detail = "The console could not finish this request. Try again; its log has the cause."
    return error_response(request, 500, "Something went wrong", detail)
