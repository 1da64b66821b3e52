"""Compares, tokenizes and counts text, mostly in the interpreter itself."""

import collections
import difflib
import io
import tokenize

lines = [f"value_{n * n % 251} = compute({n % 97}, 'text {n % 13}')\n" for n in range(16000)]
tokens = tokenize.generate_tokens(io.StringIO("".join(lines)).readline)
print(collections.Counter(token.string for token in tokens).most_common(3))
print(sum(difflib.SequenceMatcher(None, a, b).ratio() for a, b in zip(lines[:6000], lines[1:])))  # noqa: RUF007
