"""The login of the Prometheus that `up` runs. It is kept beside its data, and in no cluster."""

from urllib.parse import unquote, urlsplit

from django.conf import settings

USER = "trainvitals"
# In the data folder: the address with the login in it, as curl and the agent take it.
URL_FILE = "prometheus/url"


def login_for(url: str) -> tuple[str, str] | None:
    """The user and password, if `url` is at that Prometheus."""
    try:
        own = urlsplit((settings.DATA_DIR / URL_FILE).read_text().strip())
    except OSError:
        return None
    given = urlsplit(url)
    is_own = given.hostname in (own.hostname, "localhost") and given.port == own.port
    return (USER, unquote(own.password)) if is_own and own.password else None
