"""Recognise a category in another letter case or Unicode form."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

#: In shorter names the case often is the meaning, as in the genotypes "AA" and "Aa".
_WORD_LETTERS = 3


def _normal_form(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def _caseless(name: str) -> str:
    return _normal_form(_normal_form(name).casefold())


def _grouped(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return dict(groups)


def usual_spellings(counts: Mapping[str, float]) -> dict[str, str]:
    """Return, for each name in a training column, the commonest name of the same category.

    Merging two real categories loses what no model can get back, and keeping two spellings apart
    loses little. So case is ignored only in a column where a word shows it to be an accident.
    """
    names = sorted(counts, key=lambda name: (-counts[name], name))
    forms = _grouped(dict.fromkeys(map(_normal_form, names)), _caseless)
    alike = {key: group for key, group in forms.items() if len(group) > 1}
    has_word = any(sum(map(str.isalpha, key)) >= _WORD_LETTERS for key in alike)
    # "McDonald" is one way to write a word. "AaBb" beside "AAbb" is a code.
    has_code = any(sum(map(_has_odd_case, group)) > 1 for group in alike.values())
    groups = _grouped(names, _caseless if has_word and not has_code else _normal_form)
    return {name: group[0] for group in groups.values() for name in group}


def _has_odd_case(name: str) -> bool:
    return name not in (name.lower(), name.upper(), name.title(), name.capitalize())


class Speller:
    """Finds the one known name that a new name respells."""

    def __init__(self, usual: Mapping[str, str]) -> None:
        """``usual`` leads from each known name to that of its category."""
        self.usual = usual
        self.indexes = [(key, _grouped(usual, key)) for key in (_normal_form, _caseless)]

    def __call__(self, name: str) -> str | None:
        if name in self.usual:
            return self.usual[name]
        for key, index in self.indexes:
            if found := {self.usual[known] for known in index.get(key(name), ())}:
                return found.pop() if len(found) == 1 else None
        return None


def respellings(labels: Iterable[Any], classes: Iterable[Any]) -> Iterator[tuple[str, str]]:
    """Yield each label with the one class that it respells, if the classes are words."""
    names = {name: name for name in classes if isinstance(name, str)}
    if any(sum(map(str.isalpha, name)) >= _WORD_LETTERS for name in names):
        speller = Speller(names)
        for label in labels:
            if isinstance(label, str) and (usual := speller(label)) is not None:
                yield label, usual
