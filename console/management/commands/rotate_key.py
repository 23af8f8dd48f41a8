from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand

from common.formats import counted
from console import conf
from console.local.folder import DataFolder, new_key
from console.operations.keys import encrypt_again


class Command(BaseCommand):
    help = (
        "Encrypt every stored secret with the first key of TRAINVITALS_ENCRYPTION_KEYS. "
        "Where the keys are in the data folder, make a new one first."
    )
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        keys, folder = settings.ENCRYPTION_KEYS, DataFolder(settings.DATA_DIR)
        if conf.ENCRYPTION_KEYS.value or not keys:
            count, where = encrypt_again(keys), conf.ENCRYPTION_KEYS.name
        else:
            with folder.occupied():  # A running console would not know the new key.
                keys = (new_key(), *keys)
                where = str(folder.write("encryption-keys", "\n".join(keys)))
                count = encrypt_again(keys)
        self.stdout.write(
            f"Encrypted {counted(count, 'secret')} with the first key in {where}. "
            "Only earlier backups still need the others."
        )
