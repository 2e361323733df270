"""Split Stan code into tokens, expanding `#include` directives."""

import re
from collections.abc import Callable, Iterator
from copy import copy
from pathlib import Path
from typing import NamedTuple

from mlstan.exceptions import InputError
from mlstan.stan.syntax import SourceLocation
from mlstan.utils.files import read_text

_DIGITS = r"\d+(?:_\d+)*"
_TOKEN_PATTERN = re.compile(
    rf"""
      (?P<skip>\s+|//[^\n]*|/\*.*?\*/)
    | \#include\s+(?P<include>"[^"\n]*"|<[^>\n]*>|\S+)
    | (?P<number>(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?{_DIGITS})?i?)
    | (?P<name>[A-Za-z][A-Za-z0-9_]*)
    | (?P<string>"[^"\n]*")
    | (?P<symbol>%/%|\.[*/]=|\.[*/^]|[-+*/=!<>]=|&&|\|\||[-+*/%\\^'!<>=?:;,|~(){{}}\[\]])
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class Token(NamedTuple):
    """A token whose `kind` is "number", "name", "string", "symbol" or "end"."""

    kind: str
    text: str
    origin: SourceLocation


def read_stan_file(path: Path, description: str) -> str:
    """Return the text of the Stan file at `path`, which errors refer to as `description`.

    Invalid UTF-8 is replaced instead of rejected: Stan code is ASCII outside its comments.
    """
    return read_text(path, description, errors="replace")


def _iter_tokens(
    text: str,
    file_name: str,
    include_directory: Path,
    included_names: set[str],
    include_stack: tuple[str, ...] = (),
) -> Iterator[Token]:
    """Yield the tokens of `text`, and add the files that it includes to `included_names`.

    `include_stack` names the files that are being included. As in stanc 2.40, a `.stanfunctions`
    file is included only once for each spelling of its path.
    """
    offset, line_number = 0, 1
    while offset < len(text):
        origin = SourceLocation(file_name, line_number)
        match = _TOKEN_PATTERN.match(text, offset)
        if match is None:
            raise InputError(f"{origin}: the character {text[offset]!r} is not valid in Stan.")
        offset = match.end()
        line_number += match[0].count("\n")
        if match.lastgroup == "include":
            included_name = match["include"].strip('"<>')
            if included_name.endswith(".stanfunctions") and included_name in included_names:
                continue
            included_names.add(included_name)
            if included_name in include_stack:
                raise InputError(
                    f"{origin}: '{included_name}' includes itself. Remove the #include."
                )
            included_text = read_stan_file(
                include_directory / included_name, f"{origin}: the included file"
            )
            yield from _iter_tokens(
                included_text,
                included_name,
                include_directory,
                included_names,
                (*include_stack, included_name),
            )
        elif match.lastgroup != "skip":
            yield Token(str(match.lastgroup), match[0], origin)


class TokenStream:
    """A cursor over the tokens of Stan code. Its methods raise `InputError` on a syntax error.

    Parameters
    ----------
    text
        The Stan code.
    file_name
        The name of the code's source, for token locations.
    include_directory
        The directory that every `#include` is relative to, including nested ones, as in stanc.
    """

    def __init__(self, text: str, file_name: str, include_directory: Path = Path()) -> None:
        end_token = Token("end", "", SourceLocation(file_name, text.count("\n") + 1))
        tokens = _iter_tokens(text, file_name, include_directory, included_names=set())
        # The second end token allows a lookahead of one at the end of the input.
        self._tokens = [*tokens, end_token, end_token]
        self._index = 0

    def peek(self, offset: int = 0) -> Token:
        """Return the token at `offset` from the cursor, without consuming it."""
        return self._tokens[self._index + offset]

    def peek_item[T](self, read_item: Callable[[TokenStream], T]) -> T | None:
        """Return what `read_item` would read, or None on a syntax error. Nothing is consumed."""
        try:
            return read_item(copy(self))
        except InputError:
            return None

    def read_token(self) -> Token:
        """Consume and return the next token."""
        token = self.peek()
        if token.kind == "end":
            raise self.build_syntax_error("another token")
        self._index += 1
        return token

    def accept(self, text: str) -> bool:
        """Consume the next token if it equals `text`, and return whether it did."""
        if self.peek().text != text:
            return False
        self._index += 1
        return True

    def expect(self, text: str) -> None:
        """Consume the next token, which must equal `text`."""
        if not self.accept(text):
            raise self.build_syntax_error(f"'{text}'")

    def expect_end(self) -> None:
        """Check that no tokens remain."""
        if self.peek().kind != "end":
            raise self.build_syntax_error("nothing more")

    def read_identifier(self) -> str:
        """Consume and return the next token's text, which must be an identifier or keyword."""
        if self.peek().kind != "name":
            raise self.build_syntax_error("an identifier")
        return self.read_token().text

    def read_list[T](self, read_item: Callable[[TokenStream], T], terminator: str) -> tuple[T, ...]:
        """Read comma-separated items with `read_item`, up to and including `terminator`.

        A trailing comma is allowed, because a tuple with one member requires it.
        """
        items = []
        while not self.accept(terminator):
            items.append(read_item(self))
            if self.peek().text != terminator:
                self.expect(",")
        return tuple(items)

    def build_syntax_error(self, expected: str) -> InputError:
        """Return an error stating that the next token is not what `expected` describes."""
        token = self.peek()
        actual = f"'{token.text}'" if token.text else "the end of the input"
        return InputError(f"{token.origin}: expected {expected}, but found {actual}.")
