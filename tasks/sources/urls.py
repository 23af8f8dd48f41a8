from django.urls import include, path

from tasks.sources import api, pages
from tasks.sources.slurm.api import SlurmReportView

urlpatterns = [
    path("settings/sources/", pages.sources, name="sources"),
    path("settings/sources/teams/", pages.teams, name="source-teams"),
    path("sources/news/", pages.news, name="source-news"),
    path("api/v1/sources/", api.SourceList.as_view()),
    path("api/v1/sources/slurm/", SlurmReportView.as_view()),
    path("api/v1/team-mappings/", api.TeamMappings.as_view()),
    path("", include("tasks.sources.wrapper.urls")),
]
