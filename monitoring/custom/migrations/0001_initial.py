import django.core.validators
import django.db.models.deletion
import monitoring.custom.models
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('tasks', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Declarations',
            fields=[
                ('task', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='+', serialize=False, to='tasks.task')),
                ('by_name', models.JSONField(default=dict)),
            ],
        ),
        migrations.CreateModel(
            name='Chart',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('title', models.CharField(max_length=100)),
                ('metrics', models.JSONField(validators=[monitoring.custom.models.validate_metrics])),
                ('filters', models.JSONField(blank=True, default=list, validators=[monitoring.custom.models.validate_filters])),
                ('group_by', models.JSONField(blank=True, default=list, validators=[monitoring.custom.models.validate_labels])),
                ('function', models.CharField(choices=[('auto', 'Automatic'), ('value', 'Value'), ('rate', 'Rate per second'), ('mean', 'Mean observation'), ('p50', 'Median (p50)'), ('p90', '90th percentile'), ('p99', '99th percentile')], default='auto', max_length=10)),
                ('aggregation', models.CharField(choices=[('none', 'Keep each series'), ('mean', 'Mean'), ('sum', 'Sum'), ('min', 'Lowest'), ('max', 'Highest')], default='none', max_length=10)),
                ('unit', models.CharField(blank=True, choices=monitoring.custom.models.unit_choices, max_length=10)),
                ('log_scale', models.BooleanField(default=False)),
                ('smoothing', models.FloatField(default=0, validators=[django.core.validators.MinValueValidator(0), django.core.validators.MaxValueValidator(0.99)])),
                ('overlay', models.CharField(blank=True, choices=monitoring.custom.models.overlay_choices, max_length=60)),
                ('updated_at', models.DateTimeField(auto_now=True)),
                ('created_by', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, to=settings.AUTH_USER_MODEL)),
                ('task', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.CASCADE, related_name='charts', to='tasks.task')),
                ('team', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.CASCADE, related_name='charts', to='tasks.team')),
            ],
            options={
                'ordering': ['pk'],
                'constraints': [models.CheckConstraint(condition=models.Q(models.Q(('task', None), ('team__isnull', False)), models.Q(('task__isnull', False), ('team', None)), _connector='OR'), name='chart_has_one_owner')],
            },
        ),
    ]
