from django.urls import path

from tasks.sources.wrapper.views import RunView

urlpatterns = [path("api/v1/runs/", RunView.as_view(), name="runs")]
