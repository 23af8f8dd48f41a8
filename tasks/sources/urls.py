from django.urls import include, path

from tasks.sources.slurm.api import SlurmReportView

urlpatterns = [
    path("api/v1/sources/slurm/", SlurmReportView.as_view()),
    path("", include("tasks.sources.wrapper.urls")),
]
