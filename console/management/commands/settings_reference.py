from typing import Any

from django.core.management.base import BaseCommand

from console.operations.reference import settings_reference


class Command(BaseCommand):
    help = "Print the reference of all settings, as Markdown."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        self.stdout.write(settings_reference())
