from django.urls import URLPattern, path

from monitoring.api import TaskEvents, TaskMetrics

urlpatterns: list[URLPattern] = [
    path("api/v1/tasks/<int:pk>/metrics/", TaskMetrics.as_view(), name="task-metrics"),
    path("api/v1/tasks/<int:pk>/events/", TaskEvents.as_view(), name="task-events"),
]
