"""C's names, comments and numbers."""

import itertools
import math
import re
import textwrap
from collections.abc import Iterable

import numpy as np

WIDTH, INDENT = 120, "    "

_KEYWORDS = """
alignas alignof and asm auto bool break case catch char class const constexpr continue default delete do double else
enum explicit export extern false far float for friend goto huge if inline int interrupt long mutable namespace near new
not nullptr operator or private protected public register restrict return short signed sizeof static struct switch
template this throw true try typedef typename typeof union unsigned using virtual void volatile while xor
"""
_MATHS = """
acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh drem erf erfc exp exp2 expm1 fabs fdim finite floor
fma fmax fmin fmod frexp gamma hypot ilogb infinity isinf isnan j0 j1 jn ldexp lgamma llrint llround log log10 log1p
log2 logb lrint lround modf nan nearbyint nextafter nexttoward pow remainder remquo rint round scalb scalbln scalbn
significand sin sinh sqrt tan tanh tgamma trunc y0 y1 yn
"""
_LIBRARY = """
abort abs assert bcmp bcopy bzero calloc complex ctype div errno exit features ffs fpclassify free getc index isfinite
isnormal limits linux locale main malloc math memchr memcmp memcpy memmove memset printf putc puts rand random remove
rename rewind rindex scanf signal signbit signgam stdarg stdbool stddef stderr stdin stdint stdio stdlib stdout strcat
strchr strcmp strcpy string strings strlen system time unix DOMAIN EOF FILE HUGE HUGE_VAL INFINITY MAXFLOAT NAN NULL
OVERFLOW SIZE_MAX UNDERFLOW BUFSIZ atexit atof atoi atol bsearch clock fclose feof ferror fflush fgetc fgets fopen
fprintf fputc fputs fread fscanf fseek ftell fwrite getchar getenv getline labs perror putchar qsort raise realloc
select setbuf snprintf sprintf srand sscanf strncpy strtod strtol tmpfile
"""
KEYWORDS = frozenset(_KEYWORDS.split())  # of C, of C++ and of some embedded compilers
RESERVED = KEYWORDS | {*_LIBRARY.split(), *(name + suffix for name in _MATHS.split() for suffix in ("", "f", "l"))}


class Names:
    """Hands out identifiers that are all different. Those that start with `prefix` and _ are kept for the header."""

    def __init__(self, taken: Iterable[str], prefix: str) -> None:
        self.taken, self.prefix = set(taken), prefix

    def inner(self) -> "Names":
        return Names(self.taken, self.prefix)

    def new(self, wish: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_")
        while not stem[:1].isalpha() or f"{stem}_".lower().startswith(f"{self.prefix}_".lower()):
            stem = f"v{stem}"
        return self._first_free(stem)

    def public(self, suffix: str) -> str:
        return self._first_free(f"{self.prefix}_{suffix}")

    def _first_free(self, stem: str) -> str:
        candidates = itertools.chain([stem], (f"{stem}_{i}" for i in itertools.count(2)))
        name = next(each for each in candidates if each not in self.taken)
        self.taken.add(name)
        return name


def member(name: str) -> str:
    return name + "_" * (name in KEYWORDS or name == "errno" or (name.isupper() and name in RESERVED))


def printable(text: str) -> str:
    """`text` on one line, without control characters."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def plain(text: str) -> str:
    """`text` on one line, with nothing that could end a comment, start one, or be read as a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable(text))


def comment(text: str, indent: str = "") -> list[str]:
    """Blank lines divide paragraphs."""
    room, lines = WIDTH - len(indent) - 6, list[str]()
    for paragraph in re.split(r"\n\s*\n", text.strip()):
        lines += [""] * bool(lines) + textwrap.wrap(plain(paragraph), room)
    lines[-1:] = [f"{''.join(lines[-1:])} */"]
    return [f"{indent}{' *' if i else '/*'} {line}".rstrip() for i, line in enumerate(lines)]


def wrapped(code: str, indent: str, hanging: str = 2 * INDENT) -> list[str]:
    """Lines break after a comma, a semicolon or an operator."""
    glued = re.sub(r"(?<![,;+\-?:&|=<>*/]) ", "\0", code)
    lines = textwrap.wrap(
        glued,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def real(value: float, *, single: bool) -> str:
    """The shortest literal that gives `value` back. What is too small to be a normal number becomes 0."""
    kind = np.float32 if single else np.float64
    if not math.isfinite(value):
        nan, infinity = ("NAN", "INFINITY") if single else ("(double)NAN", "HUGE_VAL")
        return nan if math.isnan(value) else "-" * (value < 0) + infinity
    if abs(value) > float(np.finfo(kind).max):
        raise OverflowError(value)
    text = str(kind(value if abs(value) >= float(np.finfo(kind).tiny) else 0.0))
    return text + "f" * single
