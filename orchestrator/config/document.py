"""Reads YAML into plain data, and keeps the line of every key for error messages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from orchestrator.util.errors import InputError, Problem, bad_input
from orchestrator.util.files import read_text
from orchestrator.util.units import WrittenFloat

MAX_BYTES = 2**20
MAX_DEPTH = 50
MAX_VALUES = 200_000
MAX_CHARACTERS = 2**23

KeyPath = tuple[str | int, ...]

_INTEGER = re.compile(r"0|-?[1-9]\d{0,30}")
_FLOAT = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")
_STANDARD = "tag:yaml.org,2002:"
_TAGS = {_STANDARD + name for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_TOO_DEEP = f"nested more than {MAX_DEPTH} deep", "Flatten it."
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Origin(NamedTuple):
    """Where a value was written: on a line of a file, or in an option."""

    file: str
    line: int | None


@dataclass
class ExpandedSize:
    """Counts values and characters with YAML aliases written out, and raises past the limits.

    A suite shares one count with the suites that it extends and with --set.
    """

    values: int = 0
    characters: int = 0

    def has_room_for(self, values: int, characters: int) -> bool:
        return self.values + values <= MAX_VALUES and self.characters + characters <= MAX_CHARACTERS

    def add(self, values: int, characters: int, file: str, line: int | None) -> None:
        self.values += values
        self.characters += characters
        if self.values > MAX_VALUES:
            message = f"the file expands to more than {MAX_VALUES:,} values"
            raise bad_input(message, "Use fewer aliases of aliases.", file, line)
        if self.characters > MAX_CHARACTERS:
            message = f"the file expands to more than {MAX_CHARACTERS:,} characters"
            raise bad_input(message, "Use fewer aliases of long text.", file, line)


class Document:
    """The data of a YAML file, where each value was written, and the problems found in it so far."""

    def __init__(self, path: Path, expanded: ExpandedSize | None = None) -> None:
        self.path = path
        self.expanded = expanded or ExpandedSize()
        root = self._read(read_text(path, MAX_BYTES), str(path))
        if root is None or root.value == "":
            raise bad_input(
                "the file is empty",
                "See docs/reference/files.md for what it should hold.",
                self.path,
                1,
            )
        if not isinstance(root, yaml.MappingNode):
            raise bad_input("expected keys and values", "Start with a line like `name: x`.", self.path, 1)
        self.data: dict[str, Any] = self._build(root, ())

    def origin(self, key_path: Sequence[str | int]) -> Origin:
        """Returns where a key was written or, if it is missing, where its nearest parent was."""
        known = tuple(key_path)
        while known and known not in self._origins:
            known = known[:-1]
        return self._origins[known]

    def note_origin(self, key_path: KeyPath, origin: Origin) -> None:
        self._origins[key_path] = origin

    def complain(self, key_path: Sequence[str | int], message: str, remedy: str) -> None:
        """Adds a problem at the line of this key."""
        self._add(Problem(message, remedy, *self.origin(key_path)))

    def _complain_at(self, line: int, message: str, remedy: str) -> None:
        self._add(Problem(message, remedy, self._name, line))

    def _add(self, problem: Problem) -> None:
        if problem not in self.problems[-100:]:
            self.problems.append(problem)

    def _read(self, text: str, name: str) -> yaml.Node | None:
        self._name = name
        self.problems: list[Problem] = []
        self._origins: dict[KeyPath, Origin] = {}
        self._as_text: set[int] = set()
        try:
            self._screen(text)
            root: yaml.Node | None = yaml.compose(text, Loader=_LOADER)
        except (yaml.YAMLError, UnicodeError) as error:
            raise InputError(*self._syntax_problems(text, error)) from None
        return root

    def _screen(self, text: str) -> None:
        """Refuses deep nesting before the composer recurses into it."""
        depth = 0
        for event in yaml.parse(text, Loader=_LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            mark: Any = event.start_mark
            line, tag = mark.line + 1, getattr(event, "tag", None)
            if depth > MAX_DEPTH:
                raise bad_input(*_TOO_DEEP, self._name, line)
            if tag == _STANDARD + "str":
                self._as_text.add(mark.index)
            elif tag and tag not in _TAGS:
                self._complain_at(line, f"the tag '{tag}' is not supported", "Remove it.")

    def _syntax_problems(self, text: str, error: Exception) -> list[Problem]:
        file = self._name
        tabs = [n for n, line in enumerate(text.split("\n"), 1) if re.match(r" *\t\s*[^\s#]", line)]
        if tabs:
            return [Problem("a tab indents this line", "Indent with spaces.", file, n) for n in tabs]
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            if "nesting depth" in str(error.problem):  # The scanner looks ahead, and can hit its own limit first.
                return [Problem(*_TOO_DEEP, file, error.problem_mark.line + 1)]
            what = ", ".join(part for part in (error.context, error.problem) if part)
            remedy = "Check the indentation here and above, and quote text that holds any of : # [ ] { } *."
            return [Problem(f"not valid YAML: {what}", remedy, file, error.problem_mark.line + 1)]
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        return [Problem("the file holds a control character", "Save it as plain text.", file, line)]

    def _visit(self, node: yaml.Node, depth: int) -> None:
        line = node.start_mark.line + 1
        if depth > MAX_DEPTH:
            message = f"aliases nest more than {MAX_DEPTH} deep, or refer to themselves"
            raise bad_input(message, "Write the values out.", self._name, line)
        self.expanded.add(1, len(node.value) if isinstance(node, yaml.ScalarNode) else 0, self._name, line)

    def _build(self, node: yaml.Node, key_path: KeyPath) -> Any:
        self._visit(node, len(key_path))
        self._origins.setdefault(key_path, Origin(self._name, node.start_mark.line + 1))
        if isinstance(node, yaml.SequenceNode):
            return [self._build(item, (*key_path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, len(key_path))
            self._origins.update({(*key_path, name): Origin(self._name, line) for name, (line, _) in entries.items()})
            return {name: self._build(value, (*key_path, name)) for name, (_, value) in entries.items()}
        text: str = node.value
        if getattr(node, "style", None) or node.start_mark.index in self._as_text:
            return text
        # Everything else stays text for the field's type to read: `no` and `010` are fine names.
        if node.tag == _STANDARD + "null":
            return None
        if _INTEGER.fullmatch(text):
            return int(text)
        return WrittenFloat(text) if _FLOAT.fullmatch(text) else text

    def _entries(self, node: yaml.MappingNode, depth: int) -> dict[str, tuple[int, yaml.Node]]:
        """Returns a mapping's entries with their lines, after merging those of `<<`."""
        own: dict[str, tuple[int, yaml.Node]] = {}
        merged: list[dict[str, tuple[int, yaml.Node]]] = []
        for key, value in node.value:
            self._visit(key, depth)
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                self._complain_at(line, "a key must be a plain word", "Quote it, or remove the brackets.")
            elif key.tag == _STANDARD + "merge":
                for parent in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self._visit(parent, depth)
                    if isinstance(parent, yaml.MappingNode):
                        merged.append(self._entries(parent, depth + 1))
                    else:
                        self._complain_at(line, "`<<` can only merge a mapping", "Point it at one.")
            elif key.value in own:
                message = f"duplicate key '{key.value}', first on line {own[key.value][0]}"
                self._complain_at(line, message, "Keep one of them.")
            else:
                own[key.value] = line, value
        return {name: entry for entries in (*reversed(merged), own) for name, entry in entries.items()}


class OptionValue(Document):
    """The YAML value of a command-line option, read as it would be in a file. Its problems have no line."""

    def __init__(self, option: str, text: str) -> None:
        self.expanded = ExpandedSize()
        try:
            root = self._read(text, option)
            self.value = self._build(root, ()) if root else text
        except InputError as error:
            self.problems += error.problems
        if self.problems:
            raise InputError(*(Problem(problem.message, problem.remedy, option) for problem in self.problems))
