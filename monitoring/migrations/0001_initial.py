import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('tasks', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='Archive',
            fields=[
                ('task', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='archive', serialize=False, to='tasks.task')),
                ('placement_revision', models.PositiveIntegerField()),
                ('dialect_key', models.CharField(max_length=20)),
                ('due_at', models.FloatField(db_index=True, null=True)),
                ('expired', models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name='EventScan',
            fields=[
                ('task', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='event_scan', serialize=False, to='tasks.task')),
                ('until', models.FloatField(default=0)),
                ('fingerprint', models.CharField(blank=True, max_length=40)),
                ('collected', models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name='Sweep',
            fields=[
                ('cluster', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='sweep', serialize=False, to='tasks.cluster')),
                ('cluster_key', models.CharField(max_length=20)),
                ('since', models.FloatField()),
                ('until', models.FloatField()),
            ],
        ),
        migrations.CreateModel(
            name='TaskSummary',
            fields=[
                ('gpu_hours', models.FloatField(default=0)),
                ('busy_hours', models.FloatField(default=0)),
                ('idle_hours', models.FloatField(default=0)),
                ('faulty_hours', models.FloatField(default=0)),
                ('unmeasured_hours', models.FloatField(default=0)),
                ('mean_utilization', models.FloatField(null=True)),
                ('peak_memory_bytes', models.BigIntegerField(null=True)),
                ('energy_joules', models.FloatField(null=True)),
                ('idle_below_percent', models.FloatField(default=0)),
                ('task', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='summary', serialize=False, to='tasks.task')),
                ('summed_until', models.DateTimeField()),
                ('sparkline', models.JSONField(default=list)),
            ],
            options={
                'abstract': False,
            },
        ),
        migrations.CreateModel(
            name='Event',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('key', models.CharField(max_length=40)),
                ('kind', models.CharField(max_length=30)),
                ('time', models.DateTimeField()),
                ('node', models.CharField(blank=True, max_length=253)),
                ('gpu', models.CharField(blank=True, max_length=20)),
                ('uuid', models.CharField(blank=True, max_length=100)),
                ('minor', models.CharField(blank=True, max_length=20)),
                ('device', models.CharField(blank=True, max_length=100)),
                ('port', models.CharField(blank=True, max_length=20)),
                ('code', models.IntegerField(blank=True, null=True)),
                ('workloads', models.JSONField(blank=True, default=list)),
                ('severity', models.CharField(max_length=10)),
                ('message', models.CharField(max_length=500)),
                ('interval_seconds', models.FloatField()),
                ('cluster', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='events', to='tasks.cluster')),
            ],
            options={
                'ordering': ['time', 'node', 'gpu', 'device', 'kind'],
                'indexes': [models.Index(fields=['cluster', 'time'], name='monitoring__cluster_c67c4f_idx'), models.Index(fields=['cluster', 'node', 'time'], name='monitoring__cluster_fed19b_idx')],
                'constraints': [models.UniqueConstraint(fields=('cluster', 'key'), name='event_key')],
            },
        ),
        migrations.CreateModel(
            name='Tile',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('step', models.PositiveIntegerField()),
                ('index', models.BigIntegerField()),
                ('fingerprint', models.CharField(max_length=40)),
                ('files', models.JSONField(default=dict)),
                ('size_bytes', models.BigIntegerField(default=0)),
                ('first_sample', models.FloatField(null=True)),
                ('recheck_at', models.FloatField(null=True)),
                ('task', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='tiles', to='tasks.task')),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('task', 'step', 'index'), name='tile_span')],
            },
        ),
        migrations.CreateModel(
            name='Usage',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('gpu_hours', models.FloatField(default=0)),
                ('busy_hours', models.FloatField(default=0)),
                ('idle_hours', models.FloatField(default=0)),
                ('faulty_hours', models.FloatField(default=0)),
                ('unmeasured_hours', models.FloatField(default=0)),
                ('mean_utilization', models.FloatField(null=True)),
                ('peak_memory_bytes', models.BigIntegerField(null=True)),
                ('energy_joules', models.FloatField(null=True)),
                ('idle_below_percent', models.FloatField(default=0)),
                ('hour', models.DateTimeField(db_index=True)),
                ('utilization', models.JSONField(default=list)),
                ('task', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='usage', to='tasks.task')),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('task', 'hour'), name='usage_hour')],
            },
        ),
    ]
