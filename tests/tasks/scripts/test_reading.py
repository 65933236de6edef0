"""What is read from a script's files: its function's parameters, and the code that it reaches."""

import os

import pytest

from sweepery.tasks.errors import InputError
from sweepery.tasks.scripts.m_function import MFunction
from sweepery.tasks.scripts.reach import Reach
from sweepery.tasks.scripts.source_text import SourceText

FUNCTION = "function y = {}(x)\ny = x;\nend\n".format


def reached(name):
    reach = Reach(os.path.abspath(name), os.getcwd(), is_r=name.endswith(".R"))
    return sorted(map(os.path.relpath, reach.texts.keys() - {os.path.abspath(name)}))


def data_of(name):
    return sorted(map(os.path.relpath, Reach(os.path.abspath(name), os.getcwd(), is_r=name.endswith(".R")).data))


def function(write, text):
    write({"f.m": text})
    return MFunction.find(SourceText.read("f.m", is_r=False), "f.m", "f")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = 1; % near(x)", []),
        ("y = x' * near(x)';", ["near.m"]),
        ("y = outer(x);", ["near.m", "outer.m"]),
        ("y = hidden(x);", ["private/hidden.m"]),
        ("y = pack.inner(x);", ["+pack/inner.m"]),
        ("y = feval('near', x);", ["near.m"]),
        ("addpath('lib'); y = far(x);", ["lib/far.m"]),
        ("here = fileparts(mfilename('fullpath')); addpath([here '/lib']); y = far(x);", ["lib/far.m"]),
        ("addpath lib\ny = far(x);", ["lib/far.m"]),
        ("addpath(genpath(pwd)); y = deep(x);", ["lib/sub/deep.m"]),
        ("here = fileparts(mfilename('fullpath')); addpath(fullfile(here, 'lib', 'sub')); deep(x)", ["lib/sub/deep.m"]),
        ("y = feval(['ne' x], 1);", ["+pack/inner.m", "near.m", "outer.m", "private/hidden.m"]),
    ],
)
def test_octave_code_is_what_the_function_can_call(write, body, expected):
    names = ["near", "private/hidden", "+pack/inner", "lib/far", "lib/sub/deep"]
    write({f"{name}.m": FUNCTION(os.path.basename(name)) for name in names})
    write({"outer.m": "function y = outer(x)\ny = near(x);\nend\n", "f.m": f"function y = f(x)\n{body}\nend\n"})
    assert reached("f.m") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# source('near.R')", []),
        ("source('outer.R')", ["near.R", "outer.R"]),
        ("source(file.path('lib', 'a.R'))", ["lib/a.R"]),
        ("for (each in list.files('lib', full.names = TRUE)) source(each)", ["lib/a.R", "lib/b.R"]),
        ("lapply(Sys.glob('lib/*.R'), source)", ["lib/a.R", "lib/b.R"]),
        ("f <- function(m) source(paste0(m, '.R'))", ["near.R", "outer.R"]),
    ],
)
def test_r_code_is_what_the_file_can_source(write, text, expected):
    write({"near.R": "1", "outer.R": "source('near.R')", "lib/a.R": "1", "lib/b.R": "1", "f.R": text})
    assert reached("f.R") == expected


@pytest.mark.parametrize(
    "text",
    [
        "% function g(no)\n%{\nfunction h(no)\n%}\nfunction [u, v] = f(a, b)\n",
        "function [u v] = ... both\n  f(a, ...\n  % a remark\n  b) % it's (so)\n",
        b"\xef\xbb\xbffunction [u,v]=f(a,b)\r\nend\r\n",
        "% Temp\xe9rature\nfunction [u, v] = f (a, b), u = a; end".encode("latin-1"),
    ],
)
def test_a_function_line_is_read_however_it_is_written(write, text):
    found = function(write, text)
    assert (found.inputs, found.outputs, found.is_main) == (("a", "b"), ("u", "v"), True)


@pytest.mark.parametrize(
    ("body", "optional"),
    [
        ("", ""),
        ("if nargin < 3, c = 1; end", "c"),
        ("if (nargin == 1)\nb = 1; c = 1;\nend", "bc"),
        ("if nargin == 3, a = a * c; end", "c"),
        ("if ~exist('c', 'var'), c = 1; end", "c"),
        ("if nargin != 3\nprint_usage();\nend", ""),
        ("arguments\na\nb (1,1) double = 2\nc = 3\nend", "bc"),
    ],
)
def test_an_input_is_optional_if_the_function_asks_whether_it_came(write, body, optional):
    assert function(write, f"function f(a, b, c)\n{body}\nend").optional == set(optional)


def test_an_input_before_one_that_is_given_cannot_be_left_out(write):
    found = function(write, "function f(a, b)\nif nargin < 1, a = 1; end\nend")
    with pytest.raises(InputError, match="takes a before b"):
        found.arguments({"b": 1}, "f")


def test_a_file_without_the_function_names_those_that_it_has(write):
    write({"model.m": FUNCTION("model")})
    with pytest.raises(InputError, match=r"no function 'g'.* It defines: model"):
        MFunction.find(SourceText.read("model.m", is_r=False), "model.m", "g")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.m", "function y = f(a)\ny = cat(1, a, load('in.txt'));\ncsvwrite('out.txt', y);\nend"),
        ("f.R", "f <- function(a) write.csv(a * utils::read.csv('in.txt'), 'out.txt')"),
        ("f.R", "f <- function(a) cat(a, scan('in.txt'), file = 'out.txt')"),
        ("f.R", "f <- function(a) { cat('reading', 'in.txt'); print('in.txt'); scan('in.txt') }"),
    ],
)
def test_a_file_that_is_read_within_a_call_that_writes_is_data(write, name, text):
    write({name: text, "in.txt": "1", "out.txt": "2"})
    assert data_of(name) == ["in.txt"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("f.m", "y = load(['sub/' 'in.txt']); fopen(['sub/' 'out.txt'], 'w');"),
        ("f.R", "p <- 'sub'; y <- scan(file.path(p, 'in.txt')); write(y, file.path(p, 'out.txt'))"),
    ],
)
def test_a_file_that_is_read_in_a_named_folder_is_data(write, name, text):
    write({name: text, "sub/in.txt": "1", "sub/out.txt": "2"})
    assert data_of(name) == ["sub/in.txt"]
