"""Telling code that cannot leave anything behind, whose points can share a process and so save a fork each.

The lists name functions that keep no state, apart from the random numbers, which are seeded for each point.
"""

import re
from collections.abc import Collection

_BOTH = """
    abs acos acosh all any asin asinh atan atan2 atanh beta cat ceil chol cos cosh cov cummax cummin cumprod cumsum
    det diag diff exp expm1 factorial fft floor gamma length log log10 log1p log2 max mean median min norm prod qr
    round sign sin sinh sort sprintf sqrt sum svd tan tanh unique var
"""
_OCTAVE = """
    Inf NA NaN arrayfun cell cellfun complex conj conv cross disp dot double e eig eps erf erfc error eye false
    fieldnames filter find fix fliplr flipud horzcat i ifft imag inf int32 interp1 inv isempty isfield isfinite
    isinf isnan j kron linspace logical logspace mod nan nargin nargout ndims nnz num2str numel ones pi polyfit
    polyval printf rand randi randn randperm real rem repmat reshape size std strcmp struct trace trapz true vertcat
    zeros
"""
_R = """
    apply array as.integer as.numeric break c cbind choose coef colMeans colSums cor crossprod data.frame dbinom dim
    dnorm dpois eigen else for function if ifelse integer integrate is.na is.null lapply lgamma list lm matrix
    mapply missing names ncol next nrow numeric optim optimize order outer paste paste0 pmax pmin pnorm print qnorm
    quantile range rbind rbinom rep repeat replicate return rev rexp rnorm rowMeans rowSums rpois runif sample
    sapply sd seq seq_along seq_len solve stop switch t uniroot unlist vapply which which.max which.min while
"""
_KEEPS_STATE = re.compile(r"<<-|->>|::|\b(global|persistent|classdef)\b|\.(Global|Autoload|BaseNamespace)Env\b")


def doubtful_names(code: str, own: Collection[str], *, is_r: bool) -> tuple[str, ...] | None:
    """The code is plain if the interpreter has a function of none of these names. None if it cannot be plain."""
    if _KEEPS_STATE.search(code):
        return None
    names = set(re.findall(r"[A-Za-z.][\w.]*" if is_r else r"[A-Za-z_]\w*", code))
    return tuple(sorted(names - {*_BOTH.split(), *(_R if is_r else _OCTAVE).split(), *own}))
