from django.contrib.auth.views import LogoutView
from django.urls import path
from rest_framework.routers import SimpleRouter

from console.accounts import api, sign_in, views

router = SimpleRouter()
router.register("api/v1/tokens", api.TokenViewSet, "api-token")
router.register("api/v1/members", api.MemberViewSet, "api-member")

urlpatterns = [
    path("sign-in/", sign_in.SignInView.as_view(), name="sign-in"),
    path("sign-in/link/", sign_in.by_link, name="sign-in-link"),
    path("sign-in/oidc/", sign_in.to_issuer, name="sign-in-oidc"),
    path("sign-in/oidc/callback/", sign_in.from_issuer, name="sign-in-oidc-callback"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("settings/account/", views.account, name="account"),
    path("settings/tokens/", views.tokens, name="tokens"),
    path("settings/tokens/<int:pk>/revoke/", views.revoke_token, name="token-revoke"),
    path("settings/members/", views.members, name="members"),
    path("settings/members/new/", views.member, name="member-new"),
    path("settings/members/<int:pk>/", views.member, name="member"),
    path("settings/members/<int:pk>/link/", views.member_link, name="member-link"),
    path("settings/teams/", views.teams, name="team-settings-list"),
    path("settings/teams/new/", views.team, name="team-settings-new"),
    path("settings/teams/<int:pk>/", views.team, name="team-settings"),
    path("settings/teams/<int:pk>/delete/", views.delete_team, name="team-settings-delete"),
    *router.urls,
]
