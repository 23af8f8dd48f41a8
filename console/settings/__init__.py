from console.settings.base import *  # noqa: F403
from console.settings.web import *  # noqa: F403
