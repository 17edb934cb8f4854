"""Telling a user about many problems in a few lines."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from intarsia.data.pairs import ROOT as PAIRS_ROOT
from intarsia.data.sample import Problem
from intarsia.errors import FileError, IntarsiaError, list_some

MOST_CAUSES_OF_A_KIND = 5
MOST_FILES_NAMED = 3


def summarise(problems: Iterable[Problem]) -> list[str]:
    """A line for each cause, with the files that share it. Of each kind, only the first few causes are spelt out.

    Args:
        problems: Problems of one severity.
    """
    kinds: dict[str, dict[str, list[Problem]]] = defaultdict(lambda: defaultdict(list))
    for problem in problems:
        kinds[problem.kind][problem.message].append(problem)

    lines = []
    for kind, causes in kinds.items():
        groups = list(causes.values())
        for first, *others in groups[:MOST_CAUSES_OF_A_KIND]:
            lines.append(f"{first} The same goes for {_file_names(others)}." if others else str(first))
        rest = [problem for group in groups[MOST_CAUSES_OF_A_KIND:] for problem in group]
        if rest:
            lines.append(f"{len(rest)} more of the kind '{kind}', in {_file_names(rest)}.")
    return lines


def _file_names(problems: Sequence[Problem]) -> str:
    files = dict.fromkeys(problem.file for problem in problems)
    return list_some(files, MOST_FILES_NAMED)


def errors_among(problems: Iterable[Problem]) -> list[Problem]:
    """The problems that stop the data from being used.

    Args:
        problems: Errors and warnings.
    """
    return [problem for problem in problems if problem.severity == "error"]


def raise_errors(root: Path, problems: Sequence[Problem]) -> None:
    """Raise one error that sums them up, if any of the problems are errors.

    Args:
        root: The dataset's folder.
        problems: Errors and warnings.
    """
    errors = errors_among(problems)
    if not errors:
        return
    lines = summarise(errors)
    if len(errors) > len(lines):
        command = "intarsia.check(pairs).problems" if root == PAIRS_ROOT else f"intarsia check {root} --json"
        lines.append(f"Run `{command}` to see all {len(errors)} errors.")
    raise IntarsiaError("\n".join(lines))


class NoLabelsError(FileError):
    """A folder holds no labels in any format that is read."""


class UnreadableDataError(IntarsiaError):
    """No dataset could be made of a folder.

    Args:
        format: The name of its format, or `unknown`.
        images: How many labelled images were found.
        problems: Everything found up to that point.

    Attributes:
        lacks_labels: Whether the cause is only that no format found any labels.
    """

    lacks_labels = False

    def __init__(self, format: str, images: int, problems: list[Problem]) -> None:
        super().__init__("\n".join(summarise(errors_among(problems))))
        self.format = format
        self.images = images
        self.problems = problems
