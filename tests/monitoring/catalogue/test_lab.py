"""Machines of which only the agent's own readings are known."""

from monitoring.prometheus.intake import JOB
from tests.rigs.exported import Api, host, pod
from tests.rigs.prometheus import Prometheus


def test_a_labs_charts_stop_at_100_advise_no_cadvisor_and_name_the_erring_node(db, tmp_path):
    with Prometheus(tmp_path) as server:
        server.write(
            [
                host("uname_info", 1, job=JOB, nodename="ash"),
                host("network_receive_errs_total", 0, job=JOB, device="eth0"),
                host("network_receive_errs_total", lambda t: t, "elm", job=JOB, device="eth0"),
                host("load1", 1, job=JOB),
                host("pressure_cpu_waiting_seconds_total", lambda t: 1.03 * t, job=JOB),
            ]
        )
        site = Api(server.url)
        task = site.task(pod(), pod("other", "elm"))

        assert set(site.panel(task, "cpu-pressure").at().values()) == {100}
        assert site.panel(task, "cpu-throttling").reason == "not-applicable"
        assert [each["name"] for each in site.panel(task, "ethernet-errors")["outliers"]] == ["elm"]
