"""The seven Grafana dashboards. Charts of exporters' metrics come from the catalogue."""

from collections.abc import Iterator, Sequence

from dashboards import conf
from dashboards.boards.gpus import FAULTY
from dashboards.boards.node import SECTIONS as NODE_SECTIONS
from dashboards.boards.training import SECTIONS as TASK_SECTIONS
from dashboards.faults import ABNORMAL
from dashboards.grafana.layout import Board
from monitoring import conf as monitoring_conf
from monitoring.catalogue import PANELS, anomalies, system
from monitoring.catalogue.types import Exporter, Panel, Per
from monitoring.prometheus.grafana import CHOSEN, TEAM, Queries
from monitoring.prometheus.slurm import Query, SlurmQueries
from monitoring.prometheus.standalone import MIG_LABEL
from monitoring.promql import Matcher

TASKS = "Tasks that have started and not ended."
WORKERS = "Running pods that hold at least one GPU."
UTILIZATION = "The mean of the GPUs that tasks hold."
RECENT = "The mean of the GPUs that tasks hold, over the last five minutes."
PEAKS = "Zoom in to see short peaks."
OF_TASKS = (
    "A shared card or port shows whole for each of its tasks. "
    "A task’s start and end show a minute or two late."
)
LAST_XID = "The most recent code, or 0. It stays until the driver restarts, so read its changes."
THROUGHPUT = ("rdma-receive", "rdma-transmit", "rdma-receive-packets", "rdma-transmit-packets")
PAUSES = ("rdma-pause-received", "rdma-pause-sent")
LINK_ERRORS = ("rdma-link-down", "rdma-error-recovery")
LEGENDS = {
    Per.GPU: "GPU {{gpu}} {{" + MIG_LABEL + "}}",
    Per.CARD: "GPU {{gpu}}",
    Per.PORT: "{{device}}",
    Per.MOUNT: "{{mountpoint}}",
}


def _exported(
    board: Board, queries: Queries, ids: Sequence[str], exporter: Exporter | None = None
) -> Iterator[Panel]:
    for panel in map(PANELS.__getitem__, ids):
        if queries.has(panel.node_signal or panel.signal, exporter):
            yield panel
        else:
            board.left_out.append(panel.title)


def _chart(
    board: Board, panel: Panel, legend: str, query: str, interval: str = "30s", note: str = ""
) -> None:
    title, help, style = panel.title, panel.help, panel.style
    if panel.signal is anomalies.XID:
        title, help, style = "Last Xid error", LAST_XID, "step"
    help = " ".join(filter(None, (help, note, PEAKS * (style == "line"))))
    board.chart(title, [(legend, query)], help, panel.unit, style=style, interval=interval)


def _overview(board: Board, queries: Queries, only: Sequence[Matcher], width: int) -> None:
    board.stat("Running tasks", queries.tasks(only), TASKS, width=width)
    board.stat("GPU workers", queries.workers(only), WORKERS, width=width)
    board.stat("Task utilization", queries.recent_utilization(only), RECENT, "percent", width)


def cluster(name: str, queries: Queries) -> Board:
    board = Board("cluster", "Cluster", name)
    idle_below = monitoring_conf.IDLE_BELOW_PERCENT.value
    used = queries.gpus_used(idle_below)
    board.row("Tasks and GPUs")
    _overview(board, queries, (), 3)
    board.stat("GPU nodes", queries.gpu_nodes(), "Nodes with at least one GPU.", width=3)
    board.stat("GPUs", queries.gpus(), "Physical cards, reporting or not.", width=3)
    board.stat("Allocated", queries.gpus("allocated"), "Cards that a running task holds.", width=3)
    board.stat("Used", used, f"Cards at {idle_below:g}% or more in the last five minutes.", width=3)
    board.stat("Faulty", queries.gpus("faulty"), FAULTY, width=3)
    board.row("Over time")
    counts = [("tasks", queries.tasks()), ("GPU workers", queries.workers())]
    board.chart("Tasks and GPU workers", counts, WORKERS, width=12)
    means = [("held by tasks", queries.utilization()), ("all GPUs", queries.cluster_utilization())]
    board.chart("GPU utilization", means, "The mean of the GPUs that report.", "percent", width=12)
    gpus = [("all", queries.gpus()), ("allocated", queries.gpus("allocated")), ("used", used)]
    board.chart("GPUs over time", gpus, "From allocated to used, the gap is wasted.", width=12)
    rate = [("faulty", queries.failure_rate())]
    board.chart("GPU failure rate", rate, "Faulty cards as a share of all.", "percent", width=12)
    return board


def node(name: str, queries: Queries) -> Board:
    board = Board("node-gpu", "Node GPU", name)
    for variable, query in queries.node_variables().items():
        board.variable(variable, query, many=variable != "node", hidden=variable != "node")
    board.row("Node")
    board.table(
        "Address, GPU model and status",
        queries.node_facts(),
        "As the console knows them.",
        width=24,
    )
    board.stat("CPU cores", queries.on_node(system.NODE_CORES), "Logical cores.", width=8)
    board.stat(
        "Memory", queries.on_node(system.NODE_MEMORY_TOTAL), "The machine’s own.", "bytes", 8
    )
    board.stat("GPUs reporting", queries.cards_on_node(), "Cards with a live reading.", width=8)
    for title, ids in NODE_SECTIONS.items():
        board.row(title)
        for panel in _exported(board, queries, ids):
            signal = panel.node_signal or panel.signal
            _chart(board, panel, LEGENDS.get(signal.per, "$node"), queries.on_node(signal))
    return board


def _task(board: Board, queries: Queries, rdma: Sequence[str]) -> Board:
    percent, minutes = conf.LOW_UTILIZATION_PERCENT.value, conf.LOW_UTILIZATION_MINUTES.value
    low = f"Mean GPU utilization below {percent:g}% over the last {minutes} minutes."
    low_tasks, low_workers = (
        queries.low(CHOSEN, percent, minutes, workers=w) for w in (False, True)
    )
    waiting = "Pending or running tasks of which no pod is assigned to a node."
    board.variable("team", queries.label_values("team"), many=True)
    board.variable("task", queries.label_values("task", *TEAM), many=True)
    board.row("Overview")
    _overview(board, queries, CHOSEN, 4)
    board.stat("Low-utilization tasks", queries.count_of(low_tasks), low)
    board.stat("Low-utilization workers", queries.count_of(low_workers), low)
    board.stat("Tasks with no workers", queries.count_without_workers(CHOSEN), waiting)
    board.table("Tasks with low GPU utilization", low_tasks, low, "Utilization", "percent", 8)
    board.table("Workers with low GPU utilization", low_workers, low, "Utilization", "percent", 8)
    board.table("Tasks with no workers assigned", queries.without_workers(CHOSEN), waiting, width=8)
    for title, ids in (("GPU", TASK_SECTIONS["GPU"]), ("RDMA", (*THROUGHPUT, *rdma))):
        how = "GPUs" if title == "GPU" else "nodes’ ports"
        board.row(f"{title}: for each task, the mean of its {how}; errors are summed")
        for panel in _exported(board, queries, ids):
            if panel.signal is anomalies.XID:
                query = queries.per_task(panel.signal, CHOSEN, "max")
            else:
                query = queries.per_task(
                    panel.signal, CHOSEN, "sum" if panel.style == "bars" else "avg"
                )
            _chart(board, panel, "{{task}}", query, note=OF_TASKS)
    return board


def task_with_pauses(name: str, queries: Queries) -> Board:
    return _task(
        Board("training-task-pause", "Training task: pause duration", name), queries, PAUSES
    )


def task_with_links(name: str, queries: Queries) -> Board:
    board = Board("training-task-link", "Training task: link down and error recovery", name)
    return _task(board, queries, LINK_ERRORS)


def team(name: str, queries: Queries) -> Board:
    board = Board("team", "Team", name, since="24h")
    abnormal = ABNORMAL.replace("this range", "the last 24 hours")
    board.variable("team", queries.label_values("team"), many=True)
    board.row("Team")
    _overview(board, queries, TEAM, 6)
    board.stat("Abnormal tasks", queries.abnormal(TEAM), abnormal, width=6)
    board.row("Members")
    for title, query, help, unit in (
        ("Running tasks by member", queries.tasks(TEAM, "user"), TASKS, "count"),
        ("GPU workers by member", queries.workers(TEAM, "user"), WORKERS, "count"),
        ("GPU utilization by member", queries.utilization(TEAM, "user"), UTILIZATION, "percent"),
        (
            "Xid errors by member",
            queries.xid_errors(TEAM, "user"),
            "In the last 24 hours.",
            "count",
        ),
    ):
        board.chart(title, [("{{user}}", query)], help, unit, width=12)
    board.row("Tasks")
    board.table("Tasks", queries.task_list(TEAM), "Those that ran or waited in the last 24 hours.")
    board.table("Abnormal tasks, and why", queries.abnormal_list(TEAM), abnormal)
    return board


def slurm(name: str, queries: Queries, exporter: SlurmQueries | None, is_synced: bool) -> Board:
    board, own = Board("slurm", "Slurm", name), exporter or queries.synced_slurm()
    source = f"From {own.exporter}."

    def lines(*asked: Query) -> list[tuple[str, str]]:
        return [(each.name or f"{{{{{each.label}}}}}", each.promql) for each in asked]

    board.row("Queue and nodes")
    board.chart("Queue by state", lines(*own.jobs), source, style="step", width=12)
    board.chart("Nodes by state", lines(*own.nodes), source, style="step", width=12)
    board.row("Partitions")
    share = f"The share of each partition’s {own.utilization_of} that is allocated. {source}"
    board.chart(
        "Partition utilization", lines(own.partition_utilization), share, "percent", width=12
    )
    board.chart(
        "Pending jobs by partition", lines(own.partition_pending), source, style="step", width=12
    )
    if nodes := own.node_lists or (queries.slurm_nodes() if is_synced or not exporter else ""):
        board.table("Node states and drain reasons", nodes, "As Slurm holds them.", width=24)
    return board


def second_level_rdma(name: str, queries: Queries) -> Board:
    board = Board("second-level-rdma", "Second-level RDMA", name, since="5m")
    board.refresh = "5s"
    for variable, query in queries.agent_variables().items():
        board.variable(variable, query, many=variable == "device")
    board.row("Each second, from the agent. Beyond 15 minutes a point is one second of several")
    ids = (*THROUGHPUT, *PAUSES, "rdma-congestion-marks", "rdma-link-state")
    for panel in _exported(board, queries, ids, Exporter.AGENT):
        _chart(board, panel, "{{device}} port {{port}}", queries.each_second(panel.signal), "1s")
    return board
