"""Lets time pass at once for the commands that a driver starts from now on."""

from pathlib import Path

from harness import preload

MINUTE, HOUR, DAY = 60, 3600, 86400


class Clock:
    """Files that floefs writes below `dated_folder` are dated by the moved time of day."""

    def __init__(self, floefs, dated_folder=None):
        self._wall, self._steady = floefs.folder / "wall-lead", floefs.folder / "steady-lead"
        self._both, self._lag = floefs.folder / "both-lead", floefs.folder / "wall-lag"
        floefs.env |= {
            "LD_PRELOAD": preload.build(Path(__file__).with_suffix(".c"), floefs.folder),
            "WALL_CLOCK_LEAD": str(self._wall),
            "WALL_CLOCK_LAG": str(self._lag),
            "STEADY_CLOCK_LEAD": str(self._steady),
            "BOTH_CLOCKS_LEAD": str(self._both),
        }
        if dated_folder:
            floefs.env["DATED_FOLDER"] = str(dated_folder)

    def advance(self, seconds):
        """Time truly passes: both clocks move on, in one step."""
        _lengthen(self._both, seconds)

    def jump(self, seconds):
        """Someone sets the time of day, ahead or back."""
        _lengthen(self._wall if seconds > 0 else self._lag, abs(seconds))

    def suspend(self, seconds):
        """As when a machine sleeps: the time of day moves on, and no timeout comes nearer."""
        _lengthen(self._wall, seconds)

    def elapse(self, seconds):
        """Moves on the clock that timeouts and periods go by, but not the time of day."""
        _lengthen(self._steady, seconds)


def _lengthen(path, size):
    with path.open("ab") as file:
        file.truncate(file.tell() + size)
