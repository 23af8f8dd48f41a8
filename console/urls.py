"""Each package declares its own pages and API routes, with their full paths."""

from django.urls import include, path

urlpatterns = [
    path("", include(f"{package}.urls"))
    for package in (
        "console.accounts",
        "console.pages",
        "console.operations",
        "console.fleet",
        "tasks",
        "tasks.sources",
        "monitoring",
        "monitoring.tab",
        "monitoring.custom",
        "monitoring.compare",
        "monitoring.sync",
        "monitoring.dashboards",
        "monitoring.diagnosis",
        "jobs",
    )
]
