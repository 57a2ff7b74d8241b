"""Why people go to a place, as the words of its category or its name tell.

The words are in ``purposes.toml``, which also explains its marks. The longest phrase is
read as one word, and the head noun decides: "Church Street Tavern" is a tavern.
"""

import re
import tomllib
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.resources import files
from itertools import chain, pairwise, product
from typing import NamedTuple

OUTINGS = ("food", "nightlife", "culture", "outdoors", "sport", "shop", "other")
SENSITIVE = ("home", "health", "worship")
ROUTINE = ("transport", "lodging", "work", "education", "errand", "area", *SENSITIVE)
PURPOSES = OUTINGS + ROUTINE
# Food and culture come in two kinds each. Any other purpose is its own one kind.
_PURPOSE_OF = {"meal": "food", "snack": "food", "show": "culture", "sight": "culture"}
KINDS = (*PURPOSES, *_PURPOSE_OF)

# Thai, Japanese, Chinese and Korean run words together, so they are read by character.
_UNSPACED = "\u0e01-\u0e4e\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3"
_INDIC = "\u0900-\u0963\u0971-\u0dff"  # scripts whose vowel signs \w does not match
_WORD = re.compile(rf"([{_UNSPACED}]+|(?:[^\W_{_UNSPACED}]+|[{_INDIC}])+)(?:'s\b)?")
_is_unspaced = re.compile(f"[{_UNSPACED}]").match
# Accents, Arabic vowels, Indic dots, and marks that only shape or break a word.
_ACCENT = re.compile("[\u0300-\u036f\u064b-\u065f\u093c\u09bc\u0640\xad\u200c\u200d]")
# Letters that people type for one another, and that Unicode does not take apart.
_VARIANTS = str.maketrans("ıłđø’ةہھىیک", "ildo'هههييك")  # noqa: RUF001
# Korean and Japanese syllables that were taken apart with the accents.
_SYLLABLE = re.compile(".[\u1160-\u11ff\u3099\u309a]{1,2}")
_AFFIX = re.compile(
    "(?<=.[cs]h|.ss|..x)es?$|(?<=..[^su])s$"  # churches, museums
    "|(?<=...)[аяыиеоь]$|^ال(?=...)"  # Russian endings, the Arabic article
)
# Plural, definite and possessive endings of Spanish, German, Swedish and Turkish.
_ENDINGS = ("e", "n", "en", "et", "i", "u", "si", "su", "lar", "ler", "lari", "leri")
_SHORTEST_STEM, _LONGEST_HEAD = 5, 20  # in letters

_BETWEEN_CATEGORIES = re.compile("[,;|،、]")
_BETWEEN_LEVELS = re.compile("[>:=]")
_BETWEEN_PARTS_OF_NAME = re.compile("[,;|:@\u2013\u2014]| - ")
_AIRPORT = re.compile(r"[A-Z]{3} .* (International|Intl|National|Regional|Municipal)")

_Words = tuple[str, ...]


class _Sense(NamedTuple):
    """What the table says of a word or phrase."""

    kind: str
    is_vague: bool
    comes_first: bool  # as a head noun does in its language


@dataclass
class _Table:
    """The words, arranged for looking up."""

    phrases: dict[_Words, _Sense] = field(default_factory=dict)
    whole_categories: dict[_Words, _Sense] = field(default_factory=dict)
    whole_names: dict[_Words, _Sense] = field(default_factory=dict)
    # Each word of a phrase, with the length of the longest phrase that starts with it.
    reach: dict[str, int] = field(default_factory=dict)
    compound_heads: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)
    personal: set[_Words] = field(default_factory=set)


def purpose_of_category(text: str) -> str | None:
    """Return the purpose that a cell of categories tells, or None.

    >>> [purpose_of_category(text) for text in ("shop=bakery", "Wohnhaus", "Kaufhaus")]
    ['food', 'home', 'shop']
    """
    return purpose_of_kind(kind_of_category(text))


def purpose_of_kind(kind: str | None) -> str | None:
    """Return the purpose that a kind of place serves."""
    return kind and _PURPOSE_OF.get(kind, kind)


@lru_cache(2**18)
def is_sensitive(text: str) -> bool:
    """Tell whether a category or a name may betray something personal of its visitors.

    >>> [is_sensitive(text) for text in ("Mom's House", "Gay Bar", "Temple Bar")]
    [True, True, False]
    """
    if kind_of_category(text) in SENSITIVE or kind_of_name(text) in SENSITIVE:
        return True
    words = _split(_folded(text))
    phrases = {words[i : i + n] for i in range(len(words)) for n in (1, 2, 3)}
    return not phrases.isdisjoint(_table().personal)


@lru_cache(2**18)
def kind_of_category(text: str) -> str | None:
    """Return a cell's purpose, with meal or snack for food and show or sight for culture.

    >>> kind_of_category("Dining and Drinking > Bakery"), kind_of_category("Gym")
    ('snack', 'sport')
    """
    parts, wholes = [], _table().whole_categories
    for category in _BETWEEN_CATEGORIES.split(_folded(text)):
        is_listed = _split(category) in wholes  # as "shop=sports" is
        parts += [category] if is_listed else _BETWEEN_LEVELS.split(category)[::-1]
    sense = _main_sense(parts, wholes)
    return None if sense is None else sense.kind


@lru_cache(2**18)
def kind_of_name(text: str) -> str | None:
    """Return a name's kind, as `kind_of_category` does a cell's. It is never ``"home"``.

    >>> [kind_of_name(text) for text in ("Temple Bar", "Temple Sinai", "Home")]
    ['nightlife', 'worship', None]
    """
    if _AIRPORT.fullmatch(text.strip()):
        return "transport"
    parts = _BETWEEN_PARTS_OF_NAME.split(_folded(text))
    sense = _main_sense(parts, _table().whole_names)
    if sense is None or sense.kind == "home":
        return None
    # In a name, "Building" or "Tower" is as likely a sight as a mere address.
    return None if sense.kind == "area" and sense.is_vague else sense.kind


def words_of(text: str) -> list[str]:
    """Return a text's words without case, accents, plurals, punctuation or "and".

    A script that runs its words together gives each pair of neighbouring characters.

    >>> words_of("Cafés & art_museums"), words_of("回転寿司")
    (['cafe', 'art', 'museum'], ['回転', '転寿', '寿司'])
    """
    words: list[str] = []
    for units in map(_units, _WORD.findall(_folded(text))):
        words += map("".join, pairwise(units)) if len(units) > 1 else units
    return words


def is_link(word: str) -> bool:
    """Tell whether one of `words_of` only joins others, as "of" and "de" do."""
    return word in _table().links


def _folded(text: str) -> str:
    """Return a text without case or accents."""
    if text.isascii():
        return text.lower()
    text = "".join(map(_folded_character, text))
    return _SYLLABLE.sub(lambda match: unicodedata.normalize("NFC", match[0]), text)


@cache
def _folded_character(character: str) -> str:
    parts = unicodedata.normalize("NFKD", character.replace("™", "")).casefold()
    return _ACCENT.sub("", parts).translate(_VARIANTS)


def _split(folded: str) -> _Words:
    return tuple(chain.from_iterable(map(_units, _WORD.findall(folded))))


@lru_cache(2**16)
def _units(word: str) -> _Words:
    """Return a word in the singular, or the characters of an unspaced script."""
    if _is_unspaced(word):
        return tuple(word)
    if word == "and":  # so that it reads as "&" does
        return ()
    word = _AFFIX.sub("", word)
    return (word[:-2] + "y" if word.endswith("ie") and len(word) > 3 else word,)


def _main_sense(parts: list[str], wholes: dict[_Words, _Sense]) -> _Sense | None:
    """Read some categories, or the parts of a name, of which the first is the main one."""
    senses = [sense for part in parts if (sense := _sense_of(part, wholes))]
    return min(senses, key=_precedence, default=None)


def _precedence(sense: _Sense) -> tuple[bool, bool, bool]:
    """Put a home first, then clear words before vague ones, and the sensitive first."""
    return sense.kind != "home", sense.is_vague, sense.kind not in SENSITIVE


def _sense_of(part: str, wholes: dict[_Words, _Sense]) -> _Sense | None:
    """Read one category, or part of a name. Brackets count where the rest is silent."""
    words = _split(part)
    if words in wholes:
        return wholes[words]
    if "(" not in part:
        return _head_of(words)
    main, _, aside = part.partition("(")
    return _sense_of(main, wholes) or _head_of(_split(aside))


def _head_of(words: _Words) -> _Sense | None:
    """Return the sense of the head noun, among the words before a link such as "of".

    That is the first word of a language whose heads come first, or else the last word.
    """
    table, words = _table(), tuple(map(_as_listed, words))
    clear = vague = None
    end = 0
    for start, word in enumerate(words):
        if start < end:  # within the last phrase
            continue
        if clear and word in table.links:
            break
        end = min(start + table.reach.get(word, 0), len(words))
        while end > start and words[start:end] not in table.phrases:
            end -= 1
        if end == start:
            continue
        sense = table.phrases[words[start:end]]
        if sense.is_vague or sense.kind == "home":  # these count only as a head
            beside = start - 1 if sense.comes_first else end
            other = words[beside] if 0 <= beside < len(words) else None
            if other and other not in table.links and not other.isdigit():
                continue
        if sense.is_vague:
            vague = vague or sense
        elif sense.comes_first:
            return sense
        else:
            clear = sense
    return clear or vague


@lru_cache(2**16)
def _as_listed(word: str) -> str:
    """Return the word of the table that a word is a form or a compound of, or itself."""
    table = _table()
    if word in table.reach or len(word) <= _SHORTEST_STEM:
        return word
    for stem in map(word.removesuffix, _ENDINGS):
        if len(stem) >= _SHORTEST_STEM and (stem,) in table.phrases:
            return stem
    for size in range(min(len(word) - 3, _LONGEST_HEAD), 3, -1):
        if word[-size:] in table.compound_heads:
            return word[-size:]
    return word


@cache
def _table() -> _Table:
    table = _Table()
    for section, marks, words, sense in _entries():
        if sense.kind == "links":
            table.links.update(words)
        elif sense.kind == "personal":
            table.personal.add(words)
        elif marks == "=":
            is_name = section == "chains"
            wholes = table.whole_names if is_name else table.whole_categories
            wholes[words] = sense
        else:
            table.phrases.setdefault(words, sense)
            table.reach[words[0]] = max(table.reach.get(words[0], 0), len(words))
            if "-" in marks:
                table.compound_heads.update(words)
    table.reach = dict.fromkeys(chain(*table.phrases), 0) | table.reach
    return table


def _entries() -> Iterator[tuple[str, str, _Words, _Sense]]:
    """Yield the section, marks, words and sense of each phrase in the file."""
    text = (files(__package__) / "purposes.toml").read_text(encoding="utf-8")
    for section, lists in tomllib.loads(text).items():
        comes_first = lists.pop("head") == "first"
        for kind, entries in lists.items():
            for entry in map(str.strip, _folded(entries).split(",")):
                phrase = entry.lstrip("=~-")
                marks = entry.removesuffix(phrase)
                sense = _Sense(kind, "~" in marks, comes_first)
                slots = (map(_split, slot.split("/")) for slot in phrase.split())
                for choice in product(*slots):
                    yield section, marks, sum(choice, ()), sense
