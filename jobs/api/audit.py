from rest_framework import mixins, serializers, viewsets

from jobs.models import AuditEntry
from tasks.api.permissions import IsAdmin


class AuditEntrySerializer(serializers.ModelSerializer):
    job = serializers.IntegerField(source="job_id", allow_null=True)

    class Meta:
        model = AuditEntry
        fields = ["id", "time", "actor", "action", "subject", "job", "nodes", "details"]


class AuditViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    """Who ran what, where; newest first."""

    queryset = AuditEntry.objects.all()
    serializer_class = AuditEntrySerializer
    permission_classes = [IsAdmin]
