from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase, JsonResponse

from console.operations.health import readiness


class OperationsMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        if request.path == "/healthz":
            return JsonResponse({"status": "ok"})
        if request.path == "/readyz":
            found = readiness()
            return JsonResponse(found, status=200 if all(found.values()) else 503)
        return self.get_response(request)
