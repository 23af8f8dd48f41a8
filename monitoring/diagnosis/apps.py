from django.apps import AppConfig


class DiagnosisConfig(AppConfig):
    name = "monitoring.diagnosis"

    def ready(self) -> None:
        from monitoring.diagnosis import receivers  # noqa: F401
