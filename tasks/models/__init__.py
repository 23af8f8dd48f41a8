"""What ran where, and who may see it."""

from tasks.models.inventory import Cluster, Node
from tasks.models.runs import Pod, Task
from tasks.models.teams import Team
from tasks.models.tokens import Token

__all__ = ["Cluster", "Node", "Pod", "Task", "Team", "Token"]
