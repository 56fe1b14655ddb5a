"""Checks a trace's guards for the sizes of a call, and works out all that depends on them."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

from workbench.sizes.symbols import Late, Symbols

Value = TypeVar("Value")


class Binding:
    """The late values that an executable asked for, at one set of sizes."""

    def __init__(self, values: dict[int, Any]) -> None:
        self._values = values

    def __getitem__(self, value: Value) -> Value:
        """Of something that went through `Binder.want`."""
        return cast(Value, self._values[value.number] if isinstance(value, Late) else value)


NO_SIZES = Binding({})


class Binder:
    """It becomes one function of straight-line Python, since it runs for every new size."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols, self._wanted = symbols, list[Late]()

    def want(self, value: Value) -> Value:
        """Any structure with sizes in it, as a key for the bindings to come."""
        if isinstance(lifted := self._symbols.lift(value), Late):
            self._wanted.append(lifted)
        return cast(Value, lifted)

    def finish(self) -> None:
        """After which no guard counts. Guards come first, in the order in which they were met."""
        symbols, constants = self._symbols, dict[str, Any]()

        def name(value: Any) -> str:
            if isinstance(value, Late):
                return f"v{value.number}"
            constants[label := f"c{len(constants)}"] = value
            return label

        checked = _needed_for(symbols.nodes[number] for number in symbols.guards)
        lines = [f"def bind({', '.join(map(name, symbols.inputs))}):"]
        for number in [*sorted(checked), *sorted(_needed_for(self._wanted) - checked)]:
            if (node := symbols.nodes[number]).function:
                arguments = ", ".join(map(name, node.arguments))
                lines.append(f" v{number} = {name(node.function)}({arguments})")
            if number in symbols.guards:
                lines.append(f" if {'not' * symbols.guards[number]} v{number}: return None")
        lines.append(f" return {{{', '.join(f'{x.number}: {name(x)}' for x in self._wanted)}}}")
        exec("\n".join(lines), constants)
        self._bind = constants["bind"]
        symbols.close()

    def bind(self, sizes: Sequence[int]) -> Binding | None:
        """None if a guard fails."""
        values = self._bind(*sizes)
        return None if values is None else Binding(values)


def _needed_for(roots: Iterable[Late]) -> set[int]:
    found, unseen = set[int](), list(roots)
    while unseen:
        if (node := unseen.pop()).number not in found:
            found.add(node.number)
            unseen += [x for x in node.arguments if isinstance(x, Late)]
    return found
