"""Declared changes of action, and which of them are lawful.

Invariant: whether a change is lawful depends on the round's grounds alone. Nothing here is ever given a charge, and
programs are data, so none can capture one.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from grbl_runtime.errors import UsageError

IDENTITY = "identity"


@dataclass(frozen=True, slots=True)
class Program:
    """Proposes to replace some actions by others, citing one ground. A proposal that is refused changes nothing."""

    name: str
    cites: str
    changes: Mapping[str, str]
    when: frozenset[str] = frozenset()
    """Further grounds that must hold for it to propose anything. They license nothing."""


@dataclass(frozen=True, slots=True)
class Law:
    """The actions, the changes that each ground licenses, and the programs. The identity is always the first."""

    actions: Sequence[str]
    licences: Mapping[str, Collection[tuple[str, str]]]
    programs: Sequence[Program]
    names: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", (IDENTITY, *(program.name for program in self.programs)))
        if not self.actions or len(set(self.actions)) < len(self.actions) or len(set(self.names)) < len(self.names):
            raise UsageError(
                f'Give at least one action, and a different name to each action, program and "{IDENTITY}".'
            )
        for program in self.programs:
            if program.cites not in self.licences:
                raise UsageError(f'Program "{program.name}" cites "{program.cites}". Add that ground to `licences`.')
            for action in sorted({*program.changes, *program.changes.values()} - set(self.actions)):
                raise UsageError(f'Program "{program.name}" names "{action}", which is not one of the actions.')

    def maps(self, grounds: Collection[str]) -> list[list[int]]:
        """For each program, where it sends each action when these grounds hold, by position."""
        position = {action: n for n, action in enumerate(self.actions)}
        maps = [list(position.values())]
        for program in self.programs:
            live = program.cites in grounds and all(ground in grounds for ground in program.when)
            lawful = {a: b for a, b in program.changes.items() if live and (a, b) in self.licences[program.cites]}
            maps.append([position[lawful.get(action, action)] for action in self.actions])
        return maps
