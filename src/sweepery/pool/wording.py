"""Messages for a submitter at the form, who has no flags, options or shell."""

import re

_SAMPLE = "say how many points to draw in Sample, under More"
# Advice that suits the command line or Python, and what takes its place.
_ADVICE = {
    r"""^In (?:'.*?'|".*?"|['"].{66}\.\.\.): """: "",  # which repeats what the field holds
    r"^name (?=must|')": "The name ",
    r"add --sample N[^.]*": _SAMPLE,
    r"A SciPy distribution needs --sample N": f"For a SciPy distribution, {_SAMPLE}",
    r"sample\(\) was asked for": "Sample asks for",
    r"Lower n, run every combination with grid\(\), or use repeat=": "Lower Sample, list the values, or set Repeat",
    r", or draw some with --sample": "",
    r"use --repeat N": "set Repeat, under More,",
    r", and quote the whole argument for the shell": "",
    r"(?<=points lack\.) To keep their results, say what they had with backfill=.*\. Otherwise give": " Give",
    r"or delete the batch": "or retire the batch",
    r"(?<=Your )sandbox has no file": "files do not include",
    r"(?<=No file )in your sandbox": "of yours",
    r"a file from your sandbox": "one of your files",
    r"; `sweepery set` changes it": "",
    r"Ask for more --time, or have it save in current\(\)\.checkpoint": "Tell the pool's owner",
}


def reworded(message: str) -> str:
    for advice, instead in _ADVICE.items():
        message = re.sub(advice, instead, message)
    return message
