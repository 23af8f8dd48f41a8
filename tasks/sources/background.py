from tasks.reporting import end_silent
from tasks.scheduling import every


@every(15, quick=True)
def end_silent_pods() -> None:
    end_silent()
