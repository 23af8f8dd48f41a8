"""The Monitoring tab at 4,096 GPUs, against asking Prometheus directly. Prints a Markdown table."""

import argparse
import os
import secrets
import tempfile
from pathlib import Path

import django

PARTS = ("whole", "huge", "small", "tab", "sweep", "month", "browser", "scaling", "crowd", "alerts")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--gpus", type=int, default=4096)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="trainvitals-bench-") as scratch:
        for name in [name for name in os.environ if name.startswith("TRAINVITALS_")]:
            del os.environ[name]  # Neither a site's database nor its settings.
        os.environ |= {
            "DJANGO_SETTINGS_MODULE": "console.settings",
            "TRAINVITALS_DATA_DIR": scratch,
        }
        for name in ("SECRET_KEY", "ENCRYPTION_KEYS"):
            os.environ[f"TRAINVITALS_{name}"] = secrets.token_hex(32)
        django.setup()
        from benchmarks.speed.measures import run

        print("| Measure | Target | Measured |\n|---|---|---|")
        for row in run(Path(scratch), options.only, options.gpus, options.repeats):
            print(f"| {' | '.join(row)} |", flush=True)


main()
