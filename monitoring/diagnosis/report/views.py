from django.http import HttpRequest, HttpResponse


def report(request: HttpRequest, pk: int) -> HttpResponse:
    raise NotImplementedError
