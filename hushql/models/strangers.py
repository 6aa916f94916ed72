"""Values that a model can't predict from: a level that it has no term for, or a missing offset."""

from collections.abc import Iterable

from hushql.models.format import ModelError, Variable

_MOST_NAMED = 10


class Strangers:
    def __init__(self) -> None:
        self._values: dict[Variable, list[str]] = {}

    def add(self, variable: Variable, values: Iterable[str]) -> None:
        known = self._values.get(variable, [])
        self._values[variable] = list(dict.fromkeys([*known, *values]))[: _MOST_NAMED + 1]

    def update(self, other: "Strangers") -> None:
        for variable, values in other._values.items():
            self.add(variable, values)

    def __bool__(self) -> bool:
        return bool(self._values)

    def __str__(self) -> str:
        sentences = []
        for variable, values in self._values.items():
            named = "; ".join(values[:_MOST_NAMED]) + " and more" * (len(values) > _MOST_NAMED)
            lacks = "has no term for" if variable.levels else "finds no offset in"
            sentences.append(f"The model {lacks} these values of {', '.join(variable.columns)}: {named}.")
        return " ".join(sentences)

    def stop(self) -> None:
        if self:
            raise ModelError(str(self), "Correct those rows or leave them out, or fit a model that has them.")
