from django.urls import include, path

urlpatterns = [path("", include("tasks.sources.wrapper.urls"))]
