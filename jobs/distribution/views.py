"""These need no sign-in: a new node has no credentials yet, and the files hold no secret."""

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from agent import bundle
from jobs.distribution import install_script

FILE_NAME = "trainvitals-agent.pyz"
TEXT = "text/plain; charset=utf-8"


@login_not_required
@require_safe
@never_cache
def program(request: HttpRequest) -> HttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{FILE_NAME}"'}
    return HttpResponse(bundle.build(), content_type="application/octet-stream", headers=headers)


@login_not_required
@require_safe
@never_cache
def checksum(request: HttpRequest) -> HttpResponse:
    """In the form that `sha256sum --check` reads."""
    return HttpResponse(f"{bundle.checksum()}  {FILE_NAME}\n", content_type=TEXT)


@login_not_required
@require_safe
@never_cache
def installer(request: HttpRequest) -> HttpResponse:
    return HttpResponse(install_script(settings.PUBLIC_URL), content_type=TEXT)
