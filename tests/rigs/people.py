"""Accounts and their clients, for tests that call the console in their own process."""

from django.contrib.auth.models import User
from django.test import Client
from rest_framework.test import APIClient

from tasks.models import Team, Token


def person(name, *teams, admin=False):
    user = User.objects.create_user(name, is_superuser=admin)
    user.teams.set([Team.objects.get_or_create(name=team)[0] for team in teams])
    return user


def bearer(secret):
    client = APIClient()
    client.credentials(HTTP_AUTHORIZATION=f"Bearer {secret}")
    return client


def api_of(user=None, **token):
    return bearer(Token.issue(user=user, **token)[1])


def signed_in(user):
    client = Client()
    client.force_login(user)
    return client
