from django.urls import path

from jobs.distribution import views

urlpatterns = [
    path("agent/trainvitals-agent.pyz", views.program, name="agent-program"),
    path("agent/trainvitals-agent.pyz.sha256", views.checksum, name="agent-checksum"),
    path("agent/install.sh", views.installer, name="agent-installer"),
]
