"""An admin in Chromium, with the real console, Celery, Redis, Prometheus and six real agents."""

import contextlib
import json
import re
import time

import pytest
from playwright.sync_api import expect

from tests.rigs.agent import Traffic, set_counter, settings
from tests.rigs.browser import screenshots
from tests.rigs.console import Console
from tests.rigs.fleet import Jobs, real_agent
from tests.rigs.processes import wait_until

TAGGED = [f"gpu-{number}" for number in range(1, 6)]
UNTAGGED = "gpu-6"
BURST_BYTES = 4_000_000_000

pytestmark = pytest.mark.slow(seconds=60)


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    env = {"TRAINVITALS_AGENT_POLL_SECONDS": "1"}
    with Console(tmp_path_factory.mktemp("console"), env=env) as running:
        yield running


@pytest.fixture(scope="module")
def jobs(console):
    return Jobs(console.api)


@pytest.fixture(scope="module")
def agents(console, jobs, tmp_path_factory):
    tagged = jobs.post("enrollment-tokens/", {"tags": {"fabric": "ib"}, "project": "llm"})["token"]
    plain = jobs.post("enrollment-tokens/", {})["token"]
    config = settings(rdma=False, OtherProgram={"keep": ["me", 1]})
    found = {}

    def burst_every_fifth_second(second):
        for agent in found.values():
            counter = agent.folder / "sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data"
            set_counter(counter, second // 5 * BURST_BYTES // 4)

    with contextlib.ExitStack() as stack:
        for node in (*TAGGED, UNTAGGED):
            token, folder = tagged if node in TAGGED else plain, tmp_path_factory.mktemp(node)
            agent = real_agent(folder, node, console.url, token, "--commands", "all", config=config)
            found[node] = stack.enter_context(agent)
        wait_until(lambda: len(jobs.get("agents/")["results"]) == 6, "the agents to enrol")
        stack.enter_context(Traffic(burst_every_fifth_second))
        yield found


@pytest.fixture(scope="module")
def task(jobs, agents):
    pods = [{"name": f"otter-{node}", "node": node} for node in agents]
    body = {"name": "otter", "status": "running", "started_at": "now-1m", "pods": pods}
    return jobs.post("tasks/", body)["id"]


@pytest.fixture
def admin(console, page):
    return console.sign_in(page)


def transmitted(jobs, task, node):
    query = f"perspective=node&node={node}&panel=rdma-transmit&start=now-1m"
    reply = jobs.get(f"tasks/{task}/metrics/?{query}")
    series = reply["panels"][0]["series"]
    return reply["step"], [v for each in series for v in each["values"] if v is not None]


def test_an_admin_enables_second_level_monitoring_by_tag(console, jobs, agents, task, admin):
    untouched = agents[UNTAGGED].config_path.stat()
    admin.goto(f"{console.url}/jobs/")
    admin.get_by_role("link", name="New job").first.click()
    admin.get_by_role("button", name="Use this cluster's Prometheus").click()
    admin.get_by_label("Tags", exact=True).fill("fabric=ib")
    admin.get_by_role("button", name="Review the job").click()

    review = admin.locator("#review")
    expect(review.locator("tbody th")).to_have_text(TAGGED)
    expect(review.get_by_role("link", name="otter")).to_have_count(5)
    expect(review.locator("#estimate")).to_contain_text("Samples a minute added")
    screenshots(admin, "job-review")
    admin.get_by_role("button", name="Run on 5 nodes").click()

    expect(admin.locator("#job-status")).to_have_text("Succeeded")
    expect(admin.locator(".jobs-group")).to_have_count(1)
    expect(admin.locator("#proof")).to_contain_text("Arriving now from 5 of 5 nodes")
    screenshots(admin, "job-done")
    for node in TAGGED:
        config = json.loads(agents[node].config_path.read_text())
        assert config["PrometheusRdmaCounterCollectorEnabled"] is True
        assert config["PrometheusUserPasswordUrlList"][0]["url"] == console.prometheus_url
        assert config["PrometheusUserPasswordUrlList"][0]["passwd"] not in admin.content()
        assert config["OtherProgram"] == {"keep": ["me", 1]}
        wait_until(lambda n=node: any(transmitted(jobs, task, n)[1]), "a burst", every=1)
        step, values = transmitted(jobs, task, node)
        assert step == 1
        assert min(values) == 0
    assert agents[UNTAGGED].config_path.stat().st_mtime_ns == untouched.st_mtime_ns
    assert transmitted(jobs, task, UNTAGGED)[1] == []

    span = f"start={int(time.time()) - 60}&end={int(time.time())}"
    admin.goto(f"{console.url}/tasks/{task}/monitoring/?perspective=node&node=gpu-1&{span}")
    chart = admin.locator('[data-panel="rdma-transmit"]')
    chart.scroll_into_view_if_needed()
    drawn = chart.locator(".js-plotly-plot")
    expect(drawn).to_be_visible()
    times = drawn.evaluate("plot => [...plot.data.at(-1).x].slice(-2)")
    assert times[1] - times[0] == 1


def test_the_api_does_the_same(console, jobs, agents):
    listed = [{"url": console.prometheus_url}]
    commands = {command["name"]: command["id"] for command in jobs.get("commands/")["results"]}
    monitoring = commands["Configure second-level monitoring"]
    before = agents[UNTAGGED].config_path.read_bytes()

    for enable in (1, 0):
        parameters = {"enable": enable, "user_password_url_list": json.dumps(listed)}
        results = jobs.run(monitoring, targets={"tags": {"fabric": "ib"}}, parameters=parameters)

        assert {n: r["status"] for n, r in results.items()} == dict.fromkeys(TAGGED, "succeeded")
        assert [agents[node].status()["rdma_enabled"] for node in TAGGED] == [enable] * 5
    assert agents[UNTAGGED].config_path.read_bytes() == before


def test_a_custom_command_is_written_run_and_retried(console, jobs, agents, admin):
    admin.goto(f"{console.url}/commands/new/")
    admin.get_by_label("Name").fill("Check the driver")
    script = admin.get_by_label("Script", exact=True)
    script.fill("eval {{version}}")
    expect(admin.locator("#parameters")).to_contain_text("would be read again as code")
    admin.get_by_label("Default of version").fill("550.54")
    script.fill(
        'echo "Driver {{version}}, with {{api_token}}"\n'
        '[ "$TRAINVITALS_NODE" != gpu-3 ] || { echo "No such driver" >&2; exit 2; }'
    )
    expect(admin.locator("#secret-api_token")).to_be_checked()
    screenshots(admin, "command-editor")
    admin.get_by_role("button", name="Save").click()
    expect(admin.get_by_text("Saved “Check the driver”")).to_be_visible()
    screenshots(admin, "commands")

    admin.goto(f"{console.url}/jobs/new/?nodes=gpu-1,gpu-9&command=verify-node")
    expect(admin.get_by_label("Job name")).to_have_value("Verify the node")
    admin.locator("#id_command").select_option(label="Check the driver")
    admin.get_by_label("api_token").fill("hunter2")
    admin.get_by_label("Error limit").fill("3")
    admin.get_by_role("button", name="Review the job").click()
    expect(admin.locator("#review")).to_contain_text("no node matching: gpu-9")
    admin.get_by_label("Nodes", exact=True).fill("gpu-[1-4]\nlate-*")
    jobs.post("nodes/", {"name": "late-1"})
    admin.get_by_role("button", name="Review the job").click()
    run = admin.get_by_role("button", name="Run on 4 nodes")
    expect(run).to_be_visible()
    jobs.post("nodes/", {"name": "late-2"})
    run.click()
    expect(admin.locator("#review")).to_contain_text("changed after you looked")
    run.click()

    expect(admin.locator("#job-status")).to_have_text("Failed")
    expect(admin.locator(".jobs-group").last).to_contain_text("Driver 550.54, with ********")
    assert "hunter2" not in admin.content()
    screenshots(admin, "job-failed")
    admin.get_by_role("link", name="Failed 1").click()
    expect(admin.locator(".jobs-group")).to_have_text(re.compile("gpu-3.*No such driver", re.S))
    admin.get_by_role("link", name="gpu-3").click()
    expect(admin.get_by_text("Exit code 2")).to_be_visible()
    screenshots(admin, "job-result")
    admin.go_back()
    admin.get_by_role("link", name="Retry…").click()
    expect(admin.locator("tbody th")).to_have_text(["gpu-3", "late-1", "late-2"])
    admin.get_by_role("button", name="Retry").click()
    expect(admin.get_by_role("link", name="Retry of")).to_be_visible()


def test_a_schedule_is_made_for_selected_nodes_and_cancelled(console, agents, admin):
    admin.goto(f"{console.url}/agents/")
    admin.get_by_label("Select gpu-2").check()
    admin.get_by_label("Select gpu-4").check()
    screenshots(admin, "agents")
    admin.get_by_role("button", name="New job…").click()
    expect(admin.get_by_label("Nodes", exact=True)).to_have_value("gpu-2, gpu-4")
    admin.get_by_label("On a schedule").check()
    admin.get_by_label("Cron expression").fill("0 3 29 2 *")
    admin.get_by_role("button", name="Review the job").click()
    admin.get_by_role("button", name="Schedule the job").click()
    expect(admin.locator("#job-status")).to_have_text("Scheduled")

    admin.on("dialog", lambda dialog: dialog.accept())
    admin.get_by_role("button", name="Cancel schedule").click()

    expect(admin.locator("#job-status")).to_have_text("Cancelled")
    admin.goto(f"{console.url}/jobs/")
    screenshots(admin, "jobs")
    admin.goto(f"{console.url}/audit/")
    screenshots(admin, "audit")
    admin.goto(f"{console.url}/audit/?q=gpu-4&action=job.schedule")
    expect(admin.locator("tbody tr")).to_have_text([re.compile("admin.*gpu-2, gpu-4", re.S)])


def test_the_install_dialog_offers_custom_commands(console, admin):
    admin.goto(f"{console.url}/agents/install/")
    admin.get_by_label("The console may run").select_option("all")
    admin.get_by_role("button", name="Make the install line").click()

    line = re.compile(
        r"install\.sh\) && .* TRAINVITALS_ENROLLMENT_TOKEN=tv_\S+ .* sudo sh .* --commands all"
    )
    expect(admin.locator("#answer pre")).to_have_text(line)
    screenshots(admin, "install-script")
    admin.get_by_role("link", name="Over SSH").click()
    for label in ("Nodes", "Private key", "Host keys"):
        admin.get_by_label(label, exact=True).fill("gpu-1")
    admin.get_by_role("button", name="Install", exact=True).click()
    expect(admin.locator("#answer")).to_contain_text("private key cannot be read")
    screenshots(admin, "install-ssh")


def test_profiling_is_paused_from_the_task_page(console, agents, task, admin):
    admin.goto(f"{console.url}/tasks/{task}/")
    admin.get_by_role("link", name="Pause profiling…").click()
    admin.get_by_label(UNTAGGED).uncheck()
    admin.get_by_role("button", name="Pause", exact=True).click()

    expect(admin.get_by_text("Successfully pause metrics collection")).to_have_count(5)
    screenshots(admin, "profiling")
    assert [len(agent.dcgmi.calls) for agent in agents.values()] == [1, 1, 1, 1, 1, 0]
