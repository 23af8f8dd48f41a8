from django.urls import path

from console.operations.views import MetricsView

# `/healthz` and `/readyz` are answered by the middleware.
urlpatterns = [path("metrics", MetricsView.as_view())]
