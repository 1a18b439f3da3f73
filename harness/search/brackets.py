"""The shape of a search: its brackets, each with its trials and the lengths at which they are compared.

A resumed search works this out again, so the arithmetic is exact and must never change.
"""

from dataclasses import dataclass
from fractions import Fraction

from master_config.sections.length import Length
from master_config.sections.searcher import Searcher


@dataclass(frozen=True)
class Bracket:
    """Trials that compete with each other. `rungs` are total lengths, and the last is `max_length`."""

    trials: int
    rungs: tuple[Length, ...]


def plan_brackets(searcher: Searcher, trials: int) -> list[Bracket]:
    """The deepest first. A search that stops no trial early is one bracket with one rung."""
    if not searcher.is_adaptive:
        return [Bracket(trials, (searcher.max_length,))]
    divisor = exact_divisor(searcher)
    depths = sorted(_depths(searcher, trials, divisor), reverse=True)[:trials]
    sizes = _divide(trials, [divisor ** (depth - 1) / depth for depth in depths])
    return [
        Bracket(size, _rungs(searcher.max_length, depth, divisor))
        for size, depth in zip(sizes, depths, strict=True)
    ]


def deal_trials(brackets: list[Bracket]) -> list[int]:
    """The bracket of each trial in turn, so that all brackets advance at the same pace."""
    turns = [
        (Fraction(turn, bracket.trials), index)
        for index, bracket in enumerate(brackets)
        for turn in range(bracket.trials)
    ]
    return [index for _, index in sorted(turns)]


def fewest_to_finish(bracket: Bracket, searcher: Searcher) -> int:
    """How many of a bracket's trials are promoted to `max_length` whatever they score."""
    trials = bracket.trials
    for rung in bracket.rungs:
        if rung != searcher.max_length:
            trials = 1 if searcher.stop_once else trials // exact_divisor(searcher)
    return trials


def exact_divisor(searcher: Searcher) -> Fraction:
    """From the decimals as typed: in floats, 33 / 1.1 is just under 30."""
    return Fraction(repr(searcher.divisor or 1))


def _depths(searcher: Searcher, trials: int, divisor: Fraction) -> list[int]:
    """The number of rungs in each bracket."""
    if searcher.num_rungs:
        return [searcher.num_rungs]
    if searcher.bracket_rungs:
        return list(searcher.bracket_rungs)
    bound = min(searcher.max_length.count, trials)
    deepest = sum(divisor**power <= bound for power in range(searcher.max_rungs or 1))
    shallowest = {"aggressive": deepest, "conservative": 1}.get(searcher.mode or "", (deepest + 1) // 2)
    return list(range(shallowest, deepest + 1))


def _divide(trials: int, weights: list[Fraction]) -> list[int]:
    sizes = [max(trials * weight // sum(weights), 1) for weight in weights]
    while sum(sizes) > trials:
        sizes[sizes.index(max(sizes))] -= 1
    sizes[0] += trials - sum(sizes)
    return sizes


def _rungs(whole: Length, depth: int, divisor: Fraction) -> tuple[Length, ...]:
    counts = (max(whole.count // divisor**power, 1) for power in reversed(range(depth)))
    return tuple(Length(**{whole.unit: count}) for count in counts)
