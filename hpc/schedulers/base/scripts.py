"""Job scripts, from Jinja templates."""

import math
import re
from pathlib import Path

import jinja2

from sweepery.hpc.schedulers.base.shell import quote
from sweepery.tasks.errors import InputError, suggest

TEMPLATES = Path(__file__).parent.parent / "templates"


def clock(seconds: float) -> str:
    """`HH:MM:SS`, rounded up. The hours may pass 24, since only Slurm takes days."""
    minutes, second = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def fill(template: Path, values: dict[str, object]) -> str:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # Jinja's usual `{#` also begins bash's `${#name}`.
        comment_start_string="{##",
        comment_end_string="##}",
    )
    environment.filters["quote"] = quote
    try:
        return environment.from_string(template.read_text(encoding="utf-8-sig")).render(values)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the template {template}: {error}") from None
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"{template}, line {error.lineno}: {error.message}") from None
    except (jinja2.TemplateError, TypeError, ArithmeticError) as error:
        name = re.match(r"'(\w+)' is undefined", str(error))
        raise InputError(
            f"{template}: {error}.{suggest(name[1], values) if name else ''} "
            f"A template can use: {', '.join(sorted(values))}."
        ) from None
