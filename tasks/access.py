"""The one rule for who sees what. Every page and route starts from these querysets."""

from django.contrib.auth.models import AbstractBaseUser, AnonymousUser
from django.db.models import Q, QuerySet

from tasks.models import Node, Pod, Task, Team

Person = AbstractBaseUser | AnonymousUser


def is_admin(person: Person) -> bool:
    return person.is_active and getattr(person, "is_superuser", False)


def visible_teams(person: Person) -> QuerySet[Team]:
    if is_admin(person):
        return Team.objects.all()
    return Team.objects.filter(members=person.pk) if person.is_active else Team.objects.none()


def visible_tasks(person: Person) -> QuerySet[Task]:
    """Admins see all; others see their teams' tasks and those that bear their user name."""
    if is_admin(person):
        return Task.objects.all()
    if not person.is_active:
        return Task.objects.none()
    return Task.objects.filter(Q(team__in=visible_teams(person)) | Q(user=person.get_username()))


def visible_nodes(person: Person) -> QuerySet[Node]:
    """Admins see all; others see the nodes that their tasks ran on."""
    if is_admin(person):
        return Node.objects.all()
    placed = Pod.objects.filter(task__in=visible_tasks(person))
    return Node.objects.filter(pk__in=placed.values("node"))
