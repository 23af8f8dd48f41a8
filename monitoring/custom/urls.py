from django.urls import path

from monitoring.custom.discovery_api import DiscoveryView

urlpatterns = [
    path("api/v1/discovery/custom-metrics/", DiscoveryView.as_view()),
]
