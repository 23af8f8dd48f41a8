"""What is left of a log once it has been read."""

from dataclasses import dataclass, field

from diagnosis.causes.explanation import Line
from diagnosis.causes.frames import Frames
from diagnosis.causes.logs.messages import Message
from diagnosis.causes.logs.speakers import Speaker

# Signs of life are counted in points, so that the bar that tqdm redraws as it closes is none.
BAR, STEP, FINISH = 1, 2, 6
# Other ranks may print a step or two after one has died.
OUTLIVES_CAUGHT, OUTLIVES_UNCAUGHT = STEP, 3 * STEP


@dataclass(slots=True)
class Error:
    speaker: Speaker
    line: Line
    text: str  # Without prefixes.
    message: Message
    frames: Frames = ()
    code_line: Line | None = None  # The traceback's line that names the user's code.
    lines: list[Line] = field(default_factory=list)  # All that belongs to it.
    # It ended its process: a traceback that starts at the top, or the like.
    uncaught: bool = False
    # Its own words say that the job may go on: a warning, a retry, another thread.
    harmless: bool = False
    # It may be a child's: a snippet's, or one that the job quotes.
    aside: bool = False
    # The unprefixed lines of several tracebacks ran into each other.
    mixed: bool = False
    life: int = 0  # The log's signs of life until then.

    @property
    def exception(self) -> str:
        return self.text.partition(":")[0]


@dataclass(slots=True)
class Exit:
    """A launcher's or a shell's word on how a process ended. A negative code is a signal."""

    speaker: Speaker
    code: int
    lines: list[Line]
    pid: int | None = None
    # The launcher itself had told it to stop.
    stopped: bool = False
    # From torchrun's closing summary, after which it restarts nothing.
    final: bool = False
    life: int = 0

    @property
    def line(self) -> Line:
        return self.lines[-1]


@dataclass
class Log:
    name: str
    speaker: Speaker  # Whose log it is, as far as its name says.
    errors: list[Error] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)
    # Lines that explain nothing themselves, but that a second reading would miss.
    context: list[Line] = field(default_factory=list)
    life: int = 0
    last_number: int = 0
    last_words: str = ""  # Its last line that is not blank.
    finished: bool = False
    stopped_pids: set[int] = field(default_factory=set)  # The workers that torchrun told to stop.
    has_torchrun: bool = False

    @property
    def records(self) -> list[Error | Exit]:
        return [*self.errors, *self.exits]
