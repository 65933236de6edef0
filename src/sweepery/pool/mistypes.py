"""What can be read from a field of the form, and is probably not what was meant.

The command line only warns of such slips. A submitter cannot read the task, so the form asks for `text(...)` instead.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from sweepery.pool.publishing import Publication
from sweepery.tasks.inputs.typed import Typed
from sweepery.tasks.inputs.values import NUMBER, plain_digits, shown
from sweepery.tasks.recipes import slips

_LONGEST = 1000  # characters that are looked at
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_BETWEEN = re.compile(r" +- +|(?<=\d)-|(?:[\s;:/*^\u2026]|\.\.\.|to)+")
_COMMA_IN_NUMBER = re.compile(r"(?<!\d)(?:0|[1-9]\d*),(0\d+)")
_TWO_INTEGERS = re.compile(r"(-?\d+),(\d+)")


def stray_comma(task: Publication, name: str, text: str) -> str | None:
    """As in `0,05` or `1,000,000`. It goes by the text, which may well be refused for a less telling reason."""
    if _takes_text(task, name) or not re.fullmatch(r"[-\d.,; ]+", text):
        return None
    found = _COMMA_IN_NUMBER.search(text[:_LONGEST])
    return found and (
        f"A comma separates values, so {shown(found[1])} would be one of its own. Write 0.05 with a point, and 1000 "
        f"with no comma. If it is meant as text, write text({found[1]})."
    )


def mistake(task: Publication, name: str, typed: Sequence[Typed]) -> str | None:
    words = [each.value for each in typed if isinstance(each.value, str)]
    for word in () if _takes_text(task, name) else words:
        is_ellipsis = word in ("...", "\u2026") and len(words) < len(typed)
        if advice := "For a range, write 1..10 or 0..1:0.1." if is_ellipsis else _for_numbers(word):
            return f"{shown(word)} is one piece of text. {advice} If it is meant as text, write text({word})."
    return slips.function_slips(task.expected, typed).get(name)


def warnings(task: Publication, name: str, text: str, typed: Sequence[Typed], files: Collection[str]) -> Iterator[str]:
    """About what may well be meant."""
    if pair := _TWO_INTEGERS.fullmatch(text):
        if len(pair[2]) == 3 and pair[1] != "0":
            yield f"These are two values. For one number, write {pair[1]}{pair[2]} or {pair[1]}.{pair[2]}."
        elif pair[1] == "0" or "float" in task.annotated.get(name, ()):
            yield f"These are two values. For one number, write {pair[1]}.{pair[2]}."
    if upload := next((each.value for each in typed if each.value in files), None):
        yield f"This is only the name of your file. To pass the file, write file({upload})."
    if task.spec.kind == "command":
        yield from slips.program_slips(typed, task.formatted).values()


def _takes_text(task: Publication, name: str) -> bool:
    return "str" in task.annotated.get(name, ())


def _for_numbers(word: str) -> str | None:
    """What to write instead, if this text is numbers in another notation."""
    word = plain_digits(word[:_LONGEST]).strip("[](){}; ")
    numbers = [part for part in _BETWEEN.split(word) if part]
    if _DATE.fullmatch(word) or len(numbers) < 2 or not all(re.fullmatch(NUMBER, part) for part in numbers[:20]):
        return None
    if re.search(r"[/*^]", word):
        return "Nothing is computed here, so write the number itself, like 0.05 or 1e-3."
    if len(numbers) == 3 and word.count(":") == 2:
        first, step, last = numbers
        return f"For a range from {first} to {last} in steps of {step}, write {first}..{last}:{step}."
    if len(numbers) == 2 and not re.fullmatch(r"[^\s;]+[\s;]+[^\s;]+", word):
        step = "" if all(re.fullmatch(r"-?\d+", each) for each in numbers) else ":STEP"
        return f"For a range, write {numbers[0]}..{numbers[1]}{step}."
    more = ",..." if len(numbers) > 5 else ""
    return f"For several numbers, put commas between them: {','.join(numbers[:5])}{more}."
