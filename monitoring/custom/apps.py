from django.apps import AppConfig


class CustomConfig(AppConfig):
    name = "monitoring.custom"

    def ready(self) -> None:
        from monitoring.archive.hours import EXTRA_FRAMES
        from monitoring.custom.archiving import custom_frames

        EXTRA_FRAMES.append(custom_frames)
