"""A machine of which only the agent's own readings are known."""

from monitoring.prometheus.intake import JOB
from tests.rigs.exported import Api, host
from tests.rigs.prometheus import Prometheus


def test_a_share_stops_at_100_and_nobody_is_told_to_install_cadvisor(db, tmp_path):
    with Prometheus(tmp_path) as server:
        server.write(
            [
                host("uname_info", 1, job=JOB, nodename="ash"),
                host("load1", 1, job=JOB),
                host("pressure_cpu_waiting_seconds_total", lambda t: 1.03 * t, job=JOB),
            ]
        )
        site = Api(server.url)
        task = site.task()

        assert set(site.panel(task, "cpu-pressure").at().values()) == {100}
        assert site.panel(task, "cpu-throttling").reason == "not-applicable"
