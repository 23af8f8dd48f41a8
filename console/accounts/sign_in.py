from django.conf import settings
from django.contrib.auth import login, views
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from console.accounts.links import redeem

LOCAL_BACKEND = "django.contrib.auth.backends.ModelBackend"


class SignInView(views.LoginView):
    template_name = "accounts/sign_in.html"
    redirect_authenticated_user = True


@login_not_required
@never_cache
@require_GET
def by_link(request: HttpRequest) -> HttpResponse:
    if user := redeem(request.GET.get("token", "")):
        login(request, user, LOCAL_BACKEND)
    elif not request.user.is_authenticated:
        return render(request, "accounts/link_used.html", status=403)
    return redirect(settings.LOGIN_REDIRECT_URL)
