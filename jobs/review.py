"""What an admin sees before confirming: each node, what runs on it, and whether the job can."""

from dataclasses import dataclass

from jobs import launch, rollout, targets
from jobs.models.agents import agent_of
from tasks.models import Node, Task


@dataclass(frozen=True)
class Row:
    node: Node
    agent_state: str
    tasks: list[Task]
    # Why the job will not run there, if it will not.
    obstacle: str


@dataclass(frozen=True)
class Review:
    rows: list[Row]
    at_once: int
    error_limit: int

    @property
    def able(self) -> list[Node]:
        return [row.node for row in self.rows if not row.obstacle]

    @property
    def task_count(self) -> int:
        return len({task.pk for row in self.rows for task in row.tasks})

    @property
    def blocked_count(self) -> int:
        return len(self.rows) - len(self.able)

    @property
    def offline_count(self) -> int:
        return sum(row.agent_state == "offline" and not row.obstacle for row in self.rows)


def of(planned: launch.Plan) -> Review:
    job, nodes = planned.job, planned.selection.nodes
    tasks = targets.tasks_on(nodes)
    rows = []
    for node in nodes:
        agent, problem = agent_of(node), launch.obstacle(job, node)
        why = problem[1].removeprefix("Not run: ") if problem else ""
        rows.append(Row(node, agent.state if agent else "missing", tasks.get(node.pk, []), why))
    at_once = min(len(nodes), rollout.portion(job.concurrency, len(nodes)))
    return Review(rows, max(1, at_once), rollout.portion(job.max_errors, len(nodes)))
