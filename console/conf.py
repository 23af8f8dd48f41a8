from pathlib import Path

from tasks.environment import setting, words

DATA_DIR = setting(
    "DATA_DIR", Path, Path.home() / ".local/share/trainvitals/data", "Folder for local data."
)
DATABASE_URL = setting("DATABASE_URL", str, "", "PostgreSQL URL. Default: SQLite.", secret=True)
REDIS_URL = setting("REDIS_URL", str, "", "Redis URL, for Celery and the cache.", secret=True)
SECRET_KEY = setting("SECRET_KEY", str, "", "Signs sessions.", secret=True)
ENCRYPTION_KEYS = setting("ENCRYPTION_KEYS", words, (), "Encrypt stored secrets.", secret=True)
PUBLIC_URL = setting("PUBLIC_URL", str, "http://127.0.0.1:8000", "Where people reach the console.")
