"""Prints each measured ratio beside its target, and remembers the misses."""

from dataclasses import dataclass, field


@dataclass
class Targets:
    missed: list[str] = field(default_factory=list)

    def at_most(self, what: str, ratio: float, limit: float) -> None:
        self._report(what, f"{ratio:.3g} (target: at most {limit:g})", met=ratio <= limit)

    def at_least(self, what: str, ratio: float, limit: float) -> None:
        self._report(what, f"{ratio:.3g} (target: at least {limit:g})", met=ratio >= limit)

    def _report(self, what: str, figures: str, *, met: bool) -> None:
        print(f"{'met   ' if met else 'MISSED'} {what}: {figures}", flush=True)
        if not met:
            self.missed.append(what)
