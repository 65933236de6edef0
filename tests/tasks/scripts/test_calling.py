"""Calls of a script in its warm interpreter."""

import inspect
import os

import pytest

from sweepery.tasks.errors import InputError
from sweepery.tasks.programs.errors import ProgramError
from sweepery.tasks.scripts.script import ScriptFunction

pytestmark = pytest.mark.usefixtures("point")

UNTIDY_M = """
    function r = f(mark)
    global seen
    persistent calls
    r = struct('seen', numel(seen), 'calls', numel(calls), 'files', numel(fopen('all')), 'left', exist('left.txt'));
    r.folder = pwd();
    r.path = path();
    r.warning = warning('query', 'a:b').state;
    r.digits = output_precision();
    seen = 1; calls = 1;
    fopen('left.txt', 'w'); addpath('lib'); cd('..'); warning('off', 'a:b'); format('long');
    end
"""
UNTIDY_R = """
    count <- local({ n <- 0; function() n <<- n + 1 })
    f <- function(mark) {
      r <- list(count = count(), seen = exists("seen"), folder = getwd(), digits = getOption("digits"),
                open = nrow(showConnections()), device = .Device, search = search(), left = dir(c(".", tempdir())))
      seen <<- 1; options(digits = 3); library(tools); pdf("left.pdf")
      kept <<- file(file.path(tempdir(), "left"), "w"); setwd("..")
      r
    }
"""


@pytest.fixture
def matlab(write):
    """Takes MATLAB's arguments, and has Octave go the way that is written for MATLAB."""
    write({"bin/matlab": '#!/bin/sh\n[ "$1" = -batch ] && exec octave --no-window-system --quiet --eval "$2"\n'})
    os.chmod("bin/matlab", 0o755)
    return "bin/matlab"


@pytest.mark.parametrize(("name", "text"), [("f.m", UNTIDY_M), ("f.R", UNTIDY_R)], ids=["octave", "r"])
def test_a_point_leaves_nothing_for_the_next(write, name, text):
    write({name: text, "lib/notes.txt": ""})
    script = ScriptFunction(name)
    first = script(mark=1)
    assert not first["seen"]
    assert script(mark=2) == first


def test_an_interpreter_that_cannot_fork_is_tidied_between_points(write, matlab):
    write({"f.m": UNTIDY_M, "lib/notes.txt": ""})
    script = ScriptFunction("f.m", matlab)
    first = script(mark=1)
    assert not first["seen"]
    assert script(mark=2) == first


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.m", "function y = f(a)\ny = output_precision(a);\nend"),
        ("f.R", "f <- function(a) list(y = options(digits = a)$digits)"),
        ("f.R", "f <- function(a) { y <- .GlobalEnv$last; .GlobalEnv$last <- a; list(y = y) }"),
        ("f.R", "f <- function(a) { e <- .AutoloadEnv; y <- e$last; e$last <- a; list(y = y) }"),
    ],
)
def test_code_with_a_function_that_is_not_known_as_plain_gets_a_process_a_point(write, name, text):
    write({name: text})
    script = ScriptFunction(name)
    assert script(a=12) == script(a=13) != {"y": 12}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.m", "function y = f(a)\nif a < 0, error('negative'); end\ny = a + rand();\nend"),
        ("f.R", "f <- function(a) if (a < 0) stop('negative') else c(y = a + runif(1))"),
    ],
)
def test_plain_code_goes_on_after_an_error(write, name, text):
    write({name: text})
    script = ScriptFunction(name)
    first = script(a=1)["y"]
    with pytest.raises(ProgramError, match="negative"):
        script(a=-1)
    assert 1 < first != script(a=1)["y"] < 2


@pytest.mark.parametrize(
    "text",
    [
        "function y = f(a)\ny = 2 * a;\nend",
        "function model()\nend\nfunction y = f(a)\nif a(end), y = 2 * a; end\nend",
        "function model()\n\nfunction y = f(a)\nif a(end), y = 2 * a; end\n",
        "1;\nfunction y = f(a)\ny = 2 * a;\nendfunction",
    ],
    ids=["misnamed", "local", "local without end", "in a script"],
)
def test_an_octave_function_is_found_wherever_its_file_has_it(write, text):
    write({"model.m": text})
    assert ScriptFunction("model.m:f")(a=2) == {"y": 4}


def test_helpers_run_as_they_were_read(write):
    doubled = "function y = {}(x)\ny = 2 * x;\nend".format
    helpers = {"near.m": "near", "private/own.m": "own", "+kit/inner.m": "inner", "lib/far.m": "far"}
    write({path: doubled(name) for path, name in helpers.items()})
    write({"f.m": "function y = f(a)\naddpath('lib');\ny = near(own(kit.inner(far(a))));\nend"})
    script = ScriptFunction("f.m")
    write(dict.fromkeys([*helpers, "f.m"], "error('edited')"))
    assert script(a=1) == {"y": 16}


def test_code_that_is_read_by_an_absolute_path_must_not_change(write):
    write({"h.R": "k <- 1", "f.R": f"setwd('{os.getcwd()}')\nsource('h.R')\nf <- function() k"})
    script = ScriptFunction("f.R")
    write({"h.R": "k <- 2"})
    with pytest.raises(ProgramError, match=r"h\.R has changed since"):
        script()


def test_data_that_was_read_while_loading_is_read_again_when_it_changes(write):
    write({"k.txt": "1\n", "f.R": "k <- scan('k.txt', quiet = TRUE)\nf <- function() k"})
    script = ScriptFunction("f.R")
    assert script() == 1
    write({"k.txt": "22\n"})
    assert script() == 22


def test_name_value_pairs_go_by_name(write):
    body = "p = inputParser; addParameter(p, 'tol', 1); addParameter(p, 'n', 5); parse(p, varargin{:});"
    write({"f.m": f"function y = f(a, varargin)\n{body}\ny = [a p.Results.tol p.Results.n];\nend"})
    script = ScriptFunction("f.m")
    assert list(inspect.signature(script).parameters) == ["a", "tol", "n"]
    assert script(n=3, a=2)["y"].tolist() == [2, 1, 3]


def test_r_fills_in_its_own_defaults(write):
    write({"f.R": "f <- function(a, b = a * 2, how = c('x', 'y'), z) list(b, match.arg(how), missing(z))"})
    assert ScriptFunction("f.R", "R")(a=2) == [4, "x", True]


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("f.m", "function f()\n\ny = (1;\nend", r"(?s)f\.m does not load.* line 3 of file f\.m"),
        ("f.R", "f <- function() {\n\n 1 +* 2 }", r"f\.R does not load.*f\.R:3:"),
        ("f.R", "g <- function() 1", "no function f. It defines: g"),
    ],
)
def test_code_that_does_not_load_is_refused_at_once(write, name, text, problem):
    write({name: text})
    with pytest.raises(InputError, match=problem):
        ScriptFunction(name)
