"""Static files, compressed once and served ahead of Django."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.staticfiles.finders import get_finders
from whitenoise import WhiteNoise
from whitenoise.compress import Compressor

from console.local.programs import fill_once

# Shipped by libraries, and used by none of our pages.
UNUSED = ["*.map", "rest_framework/*", "drf_spectacular_sidecar/redoc/*"]


def with_static_files(application: Any) -> WhiteNoise:
    sources: dict[str, Path] = {}
    for finder in get_finders():
        for name, storage in finder.list(UNUSED):
            sources.setdefault(name, Path(storage.path(name)))
    versions = sorted((name, str(path), path.stat().st_mtime_ns) for name, path in sources.items())
    recipe = hashlib.sha256(repr(versions).encode()).hexdigest()
    folder = fill_once(settings.DATA_DIR / "static", recipe, lambda to: _compress(sources, to))
    return WhiteNoise(
        application,
        root=folder,
        prefix=settings.STATIC_URL,
        allow_all_origins=False,
        add_headers_function=lambda headers, *_: headers.add_header(
            "X-Content-Type-Options", "nosniff"
        ),
    )


def _compress(sources: dict[str, Path], folder: Path) -> None:
    compressor = Compressor(use_brotli=False, quiet=True)
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, folder / name)
        if compressor.should_compress(name):
            list(compressor.compress(str(folder / name)))
