from common.environment import Setting, number, setting, whole
from monitoring.xids import Xid, codes_of

PROMETHEUS_TIMEOUT_SECONDS = setting(
    "PROMETHEUS_TIMEOUT_SECONDS",
    number(0.1, 600),
    8.0,
    "How long a page waits for one Prometheus query. Background work, and a large task's charts, "
    "wait four times as long.",
)
PROMETHEUS_CONCURRENCY = setting(
    "PROMETHEUS_CONCURRENCY",
    whole(1, 64),
    3,
    "Queries that one process sends to one Prometheus at a time.",
)
ARCHIVE_RETENTION_DAYS = setting(
    "ARCHIVE_RETENTION_DAYS",
    whole(),
    365,
    "Days that a task's archived charts and events are kept after it ends, or after it was "
    "added if that is later. 0 keeps them for ever.",
)
IDLE_BELOW_PERCENT = setting(
    "IDLE_BELOW_PERCENT", number(0, 100), 5.0, "A GPU counts as idle below this utilization."
)
HARDWARE_XIDS: Setting[tuple[int, ...]] = setting(
    "HARDWARE_XIDS",
    lambda text: tuple(map(whole(1, 999), text.replace(",", " ").split())),
    codes_of(Xid.RESET),
    "Xid codes that make a GPU faulty until it is reset.",
)
