import django.db.models.deletion
import tasks.encryption
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Cluster',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.SlugField(max_length=63, unique=True)),
                ('prometheus_url', models.CharField(blank=True, max_length=2000)),
                ('prometheus_options', models.JSONField(blank=True, default=dict)),
                ('prometheus_secrets', tasks.encryption.EncryptedJSONField(blank=True, default=dict)),
                ('dialect', models.JSONField(blank=True, default=dict)),
                ('series_limit', models.PositiveIntegerField(default=1000000)),
                ('banner', models.CharField(blank=True, max_length=200)),
                ('created_at', models.DateTimeField(auto_now_add=True)),
            ],
            options={
                'ordering': ['name'],
            },
        ),
        migrations.CreateModel(
            name='DeletedRun',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('namespace', models.CharField(blank=True, max_length=253)),
                ('workload', models.CharField(blank=True, max_length=253)),
                ('slurm_job_id', models.CharField(blank=True, max_length=40)),
                ('uid', models.CharField(blank=True, max_length=100)),
                ('pod_names', models.JSONField(default=list)),
                ('since', models.DateTimeField()),
                ('until', models.DateTimeField()),
                ('running', models.BooleanField()),
                ('cluster', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='tasks.cluster')),
            ],
        ),
        migrations.CreateModel(
            name='Node',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=253)),
                ('addresses', models.JSONField(blank=True, default=list)),
                ('project', models.CharField(blank=True, max_length=100)),
                ('tags', models.JSONField(blank=True, default=dict)),
                ('status', models.CharField(blank=True, max_length=40)),
                ('status_reason', models.CharField(blank=True, max_length=500)),
                ('partitions', models.JSONField(blank=True, default=list)),
                ('gpu_model', models.CharField(blank=True, max_length=100)),
                ('gpu_driver', models.CharField(blank=True, max_length=40)),
                ('gpu_count', models.PositiveIntegerField(blank=True, null=True)),
                ('gpu_indices', models.JSONField(blank=True, default=dict)),
                ('cpu_cores', models.FloatField(blank=True, null=True)),
                ('memory_bytes', models.BigIntegerField(blank=True, null=True)),
                ('origins', models.JSONField(blank=True, default=dict)),
                ('updated_at', models.DateTimeField(auto_now=True)),
                ('cluster', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='nodes', to='tasks.cluster')),
            ],
            options={
                'ordering': ['name'],
            },
        ),
        migrations.CreateModel(
            name='Task',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(db_index=True, max_length=253)),
                ('namespace', models.CharField(blank=True, max_length=253)),
                ('job', models.CharField(blank=True, max_length=253)),
                ('external_id', models.CharField(blank=True, max_length=300)),
                ('slurm_job_id', models.CharField(blank=True, db_index=True, max_length=40)),
                ('slurm_array_id', models.CharField(blank=True, max_length=100)),
                ('account', models.CharField(blank=True, max_length=253)),
                ('partition', models.CharField(blank=True, max_length=253)),
                ('kind', models.CharField(blank=True, max_length=63)),
                ('user', models.CharField(blank=True, db_index=True, max_length=150)),
                ('status', models.CharField(choices=[('pending', 'Pending'), ('running', 'Running'), ('succeeded', 'Succeeded'), ('failed', 'Failed'), ('cancelled', 'Cancelled'), ('ended', 'Ended')], db_index=True, default='pending', max_length=20)),
                ('status_reason', models.CharField(blank=True, max_length=500)),
                ('exit_code', models.IntegerField(blank=True, null=True)),
                ('submitted_at', models.DateTimeField(blank=True, null=True)),
                ('started_at', models.DateTimeField(blank=True, db_index=True, null=True)),
                ('ended_at', models.DateTimeField(blank=True, db_index=True, null=True)),
                ('monitor_enabled', models.BooleanField(default=False)),
                ('monitor_endpoints', models.JSONField(blank=True, default=list)),
                ('placement_revision', models.PositiveIntegerField(default=0)),
                ('requested_gpus', models.PositiveIntegerField(blank=True, null=True)),
                ('gpu_count', models.PositiveIntegerField(blank=True, null=True)),
                ('node_count', models.PositiveIntegerField(default=0)),
                ('created_at', models.DateTimeField(auto_now_add=True)),
                ('workload', models.CharField(blank=True, db_index=True, max_length=253)),
                ('uid', models.CharField(blank=True, db_index=True, max_length=100)),
                ('sources', models.JSONField(blank=True, default=list)),
                ('origins', models.JSONField(blank=True, default=dict)),
                ('trusted', models.BooleanField(default=True)),
                ('removed_pods', models.JSONField(blank=True, default=list)),
                ('cluster', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='tasks', to='tasks.cluster')),
            ],
        ),
        migrations.CreateModel(
            name='Pod',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(db_index=True, max_length=253)),
                ('uid', models.CharField(blank=True, max_length=100)),
                ('attempt', models.PositiveIntegerField(default=1)),
                ('role', models.CharField(blank=True, max_length=63)),
                ('ip', models.GenericIPAddressField(blank=True, null=True)),
                ('gpus', models.JSONField(blank=True, default=list)),
                ('gpu_count', models.PositiveIntegerField(blank=True, null=True)),
                ('started_at', models.DateTimeField(blank=True, null=True)),
                ('ended_at', models.DateTimeField(blank=True, null=True)),
                ('outcome', models.CharField(blank=True, choices=[('pending', 'Pending'), ('running', 'Running'), ('succeeded', 'Succeeded'), ('failed', 'Failed'), ('cancelled', 'Cancelled'), ('ended', 'Ended')], max_length=20)),
                ('status_reason', models.CharField(blank=True, max_length=500)),
                ('exit_code', models.IntegerField(blank=True, null=True)),
                ('restarts', models.PositiveIntegerField(default=0)),
                ('process_port', models.PositiveIntegerField(blank=True, null=True)),
                ('heard_at', models.DateTimeField(blank=True, null=True)),
                ('expires_at', models.DateTimeField(blank=True, db_index=True, null=True)),
                ('origins', models.JSONField(blank=True, default=dict)),
                ('trusted', models.BooleanField(default=True)),
                ('node', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.RESTRICT, related_name='pods', to='tasks.node')),
                ('task', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='pods', to='tasks.task')),
            ],
            options={
                'ordering': ['name', 'started_at'],
            },
        ),
        migrations.CreateModel(
            name='Team',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=150, unique=True)),
                ('granted_nodes', models.JSONField(blank=True, default=list)),
                ('granted_namespaces', models.JSONField(blank=True, default=list)),
                ('granted_networks', models.JSONField(blank=True, default=list)),
                ('groups', models.JSONField(blank=True, default=list)),
                ('members', models.ManyToManyField(blank=True, related_name='teams', to=settings.AUTH_USER_MODEL)),
            ],
            options={
                'ordering': ['name'],
            },
        ),
        migrations.AddField(
            model_name='task',
            name='team',
            field=models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='tasks', to='tasks.team'),
        ),
        migrations.CreateModel(
            name='MonitorDefault',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('endpoints', models.JSONField(default=list)),
                ('team', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name='monitor_default', to='tasks.team')),
            ],
        ),
        migrations.CreateModel(
            name='Identity',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('issuer', models.CharField(max_length=500)),
                ('subject', models.CharField(max_length=255)),
                ('user', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name='identity', to=settings.AUTH_USER_MODEL)),
                ('teams', models.ManyToManyField(blank=True, related_name='+', to='tasks.team')),
            ],
        ),
        migrations.CreateModel(
            name='TeamMapping',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('namespace', 'Namespace'), ('account', 'Account')], max_length=20)),
                ('name', models.CharField(max_length=253)),
                ('cluster', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='team_mappings', to='tasks.cluster')),
                ('team', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='mappings', to='tasks.team')),
            ],
            options={
                'ordering': ['kind', 'name'],
            },
        ),
        migrations.CreateModel(
            name='Token',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(blank=True, max_length=100)),
                ('digest', models.CharField(max_length=64, unique=True)),
                ('scope', models.CharField(choices=[('full', 'Read and write'), ('read', 'Read only'), ('discovery', 'Service discovery only'), ('reporter', "Report a cluster's tasks"), ('metrics', "The console's own metrics"), ('enrollment', 'Enrol agents'), ('agent', "One node's agent"), ('sign-in', 'Sign in once')], default='full', max_length=20)),
                ('created_at', models.DateTimeField(auto_now_add=True)),
                ('expires_at', models.DateTimeField(blank=True, null=True)),
                ('revoked_at', models.DateTimeField(blank=True, null=True)),
                ('last_used_at', models.DateTimeField(blank=True, null=True)),
                ('cluster', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.CASCADE, to='tasks.cluster')),
                ('user', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.CASCADE, related_name='tokens', to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.CreateModel(
            name='ClusterSource',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('kind', models.CharField(choices=[('prometheus', 'Prometheus'), ('kubernetes', 'Kubernetes'), ('slurm', 'Slurm'), ('api', 'API or form')], max_length=20)),
                ('enabled', models.BooleanField(default=True)),
                ('options', models.JSONField(blank=True, default=dict)),
                ('secrets', tasks.encryption.EncryptedJSONField(blank=True, default=dict)),
                ('synced_at', models.DateTimeField(blank=True, null=True)),
                ('error', models.TextField(blank=True)),
                ('summary', models.JSONField(blank=True, default=dict)),
                ('cursor', models.DateTimeField(blank=True, null=True)),
                ('history_from', models.DateTimeField(blank=True, null=True)),
                ('history_reached', models.DateTimeField(blank=True, null=True)),
                ('history_goal', models.DateTimeField(blank=True, null=True)),
                ('history_error', models.TextField(blank=True)),
                ('syncing_until', models.DateTimeField(blank=True, null=True)),
                ('loading_until', models.DateTimeField(blank=True, null=True)),
                ('cluster', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='sources', to='tasks.cluster')),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('cluster', 'kind'), name='source_kind')],
            },
        ),
        migrations.AddConstraint(
            model_name='node',
            constraint=models.UniqueConstraint(fields=('cluster', 'name'), name='node_name'),
        ),
        migrations.AddConstraint(
            model_name='task',
            constraint=models.UniqueConstraint(condition=models.Q(('external_id', ''), _negated=True), fields=('cluster', 'external_id'), name='task_external_id'),
        ),
        migrations.AddConstraint(
            model_name='identity',
            constraint=models.UniqueConstraint(fields=('issuer', 'subject'), name='identity'),
        ),
        migrations.AddConstraint(
            model_name='teammapping',
            constraint=models.UniqueConstraint(fields=('cluster', 'kind', 'name'), name='team_mapping'),
        ),
    ]
