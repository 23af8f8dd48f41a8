"""The product's settings, on a scratch folder."""

import os
import tempfile

os.environ.setdefault("TRAINVITALS_DATA_DIR", tempfile.mkdtemp(prefix="trainvitals-test-"))
os.environ.setdefault("TRAINVITALS_SECRET_KEY", "only-for-tests-0123456789-abcdefghij-klmnopqrstuvw")
os.environ.setdefault("TRAINVITALS_ENCRYPTION_KEYS", "only-for-tests-0123456789-abcdefghij-xyz")

from console.settings import *  # noqa: F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
