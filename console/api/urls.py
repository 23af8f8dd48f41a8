from django.urls import path
from drf_spectacular.views import SpectacularJSONAPIView
from rest_framework.routers import SimpleRouter

from console.api.clusters import ClusterViewSet
from console.api.tasks import TaskViewSet

router = SimpleRouter()
router.register("api/v1/clusters", ClusterViewSet, "api-cluster")
router.register("api/v1/tasks", TaskViewSet, "api-task")

urlpatterns = [
    path("api/v1/schema/", SpectacularJSONAPIView.as_view(), name="api-schema"),
    *router.urls,
]
