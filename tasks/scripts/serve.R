# Runs points for interpreter.py. wire.py describes the form of values.
# It is sourced into an environment of its own, so that the user's names and these cannot hide one another.
folder <- paste0(Sys.getenv("SWEEPERY_INTERPRETER"), "/")
jit <- compiler::enableJIT(0)

as_text <- function(bytes) {
  text <- rawToChar(bytes)
  Encoding(text) <- "UTF-8"
  text
}

read_value <- function(from) {
  head <- readBin(from, "double", 2L)
  shape <- readBin(from, "double", head[2L])
  count <- prod(shape)
  several <- function(n) lapply(seq_len(n), function(at) read_value(from))
  value <- switch(as.character(head[1L]),
    "0" = NULL,
    "1" = readBin(from, "double", count),
    "7" = readBin(from, "integer", count),
    "12" = readBin(from, "complex", count),
    "14" = as_text(readBin(from, "raw", count)),
    "15" = several(count),
    "16" = {
      names <- as.character(read_value(from))
      `names<-`(several(length(names)), names)
    },
    "17" = vapply(readBin(from, "integer", count), FUN.VALUE = "", function(size) {
      if (size < 0L) NA_character_ else as_text(readBin(from, "raw", size))
    }),
    "18" = as.logical(readBin(from, "integer", count)),
    "19" = {
      parts <- several(3L)
      codes <- replace(parts[[1L]], parts[[1L]] == 0L, NA)
      structure(codes, levels = parts[[2L]], class = c(if (parts[[3L]]) "ordered", "factor"))
    },
    "20" = {
      parts <- several(2L)
      rows <- if (is.null(parts[[2L]])) .set_row_names(as.integer(count)) else parts[[2L]]
      structure(parts[[1L]], row.names = rows, class = "data.frame")
    }
  )
  if (length(shape) > 1L) dim(value) <- shape
  value
}

write_head <- function(to, kind, shape) writeBin(as.double(c(kind, length(shape), shape)), to)

# A missing name is not an empty one, which goes by its position.
spelled <- function(names) if (anyNA(names)) replace(names, is.na(names), "NA") else names

write_fields <- function(to, value, where) {
  names <- spelled(as.character(names(value)))
  write_head(to, 16, 1)
  write_value(to, as.list(names), where)
  for (at in seq_along(value)) write_value(to, value[[at]], paste0(where, "$", names[at]))
}

write_elements <- function(to, value, shape) {
  attributes(value) <- NULL
  write_head(to, c(double = 1, integer = 7, complex = 12, character = 17, logical = 18)[[typeof(value)]], shape)
  if (!is.character(value)) return(writeBin(value, to))
  bytes <- lapply(enc2utf8(value[!is.na(value)]), charToRaw)
  writeBin(replace(rep(-1L, length(value)), !is.na(value), lengths(bytes)), to)
  writeBin(as.raw(unlist(bytes)), to)
}

refuse <- function(where, what, advice = "Return numbers, text, logicals, lists or data frames.") {
  stop(sprintf("The %s is %s, which cannot be stored. %s", where, what, advice), call. = FALSE)
}

# Classes that add nothing to the numbers. Those of a date or a duration would mislead without their class.
plain_classes <- c("table", "AsIs", "noquote", "ts", "logLik", "glue", "matrix", "array")

write_value <- function(to, value, where) {
  shape <- if (is.null(dim(value))) length(value) else dim(value)
  if (is.null(value)) {
    write_head(to, 0, NULL)
  } else if (is.data.frame(value)) {
    rows <- attr(value, "row.names")
    columns <- lapply(unclass(value), function(column) if (is.factor(column)) column else unname(column))
    for (at in seq_along(columns)) {
      if (length(columns[[at]]) != length(rows) || is.data.frame(columns[[at]])) {
        refuse(paste0(where, "$", names(value)[at]), "a table within a column", "Make a column of each of its own.")
      }
      dim(columns[[at]]) <- NULL
    }
    write_head(to, 20, length(rows))
    write_fields(to, columns, where)
    write_value(to, if (is.character(rows)) rows, where)
  } else if (is.factor(value)) {
    write_head(to, 19, length(value))
    write_elements(to, replace(as.integer(value), is.na(value), 0L), length(value))
    write_elements(to, levels(value), nlevels(value))
    write_elements(to, is.ordered(value), 1)
  } else if (inherits(value, c("Date", "POSIXt", "difftime"))) {
    refuse(where, paste("a", class(value)[1L]), "Return format() or as.numeric() of it.")
  } else if (typeof(value) == "list") {
    value <- unclass(value)
    if (!is.null(names(value))) return(write_fields(to, value, where))
    write_head(to, 15, shape)
    for (at in seq_along(value)) write_value(to, value[[at]], paste0(where, "[[", at, "]]"))
  } else if (!is.atomic(value) || is.raw(value) || (is.object(value) && !inherits(value, plain_classes))) {
    refuse(where, paste("of class", class(value)[1L]))
  } else {
    labels <- if (length(shape) == 2L) dimnames(value) else if (!is.null(names(value))) list(names(value))
    if (!is.null(labels)) write_head(to, 21, dim(value))
    write_elements(to, value, shape)
    if (!is.null(labels)) write_value(to, lapply(unname(labels), spelled), where)
  }
}

receive <- function() {
  from <- file(paste0(folder, "request"), "rb")
  on.exit(close(from))
  read_value(from)
}

reply <- function(...) {
  to <- file(paste0(folder, "reply"), "wb")
  on.exit(close(to))
  for (value in list(...)) write_value(to, value, "result")
}

announce <- function(word) {
  flush(stdout())
  to <- file(paste0(folder, "news"), "wb", raw = TRUE)
  writeBin(charToRaw(paste0(word, "\n")), to)
  close(to)
}

# The file, line and function of each call that has a place in a file, innermost first.
frames_of <- function(calls) {
  frames <- list()
  for (at in seq_along(calls)) {
    place <- attr(calls[[at]], "srcref")
    if (is.null(place)) next
    caller <- calls[[at - 1L]][[1L]]
    name <- if (is.name(caller) && !identical(caller, quote(eval))) as.character(caller) else ""
    frames <- c(list(list(attr(place, "srcfile")$filename, place[1L], name)), frames)
  }
  frames
}

answer <- function(work) {
  calls <- list()
  tryCatch(
    withCallingHandlers(
      {
        value <- work()
        reply(TRUE, value)
      },
      error = function(problem) calls <<- sys.calls()
    ),
    error = function(problem) reply(FALSE, conditionMessage(problem), frames_of(calls))
  )
}

# A default that is a plain number, text or logical, as a list of it. Any other is left to R.
literal <- function(default) {
  if (is.call(default) && identical(default[[1L]], quote(`-`)) && length(default) == 2L && is.double(default[[2L]])) {
    default <- -default[[2L]]
  }
  if (typeof(default) %in% c("double", "character", "logical") && length(default) == 1L && !is.na(default)) default
}

describe <- function(work) {
  arguments <- as.list(formals(args(work)))
  code <- paste(deparse(body(work)), collapse = "")
  lapply(seq_along(arguments), function(at) {
    name <- names(arguments)[at]
    asks <- grepl(paste0("missing(", name, ")"), code, fixed = TRUE)
    has_default <- !identical(arguments[[at]], quote(expr = ))
    list(name, has_default || asks, if (has_default && !asks) literal(arguments[[at]]))
  })
}

load_function <- function() {
  set.seed(setup$seed)
  source(setup$script)
  if (!exists(setup$name, globalenv(), mode = "function")) {
    defined <- Filter(function(name) is.function(globalenv()[[name]]), ls(globalenv()))
    listed <- if (length(defined)) toString(defined) else "none"
    stop(sprintf("It has no function %s. It defines: %s.", setup$name, listed), call. = FALSE)
  }
  describe(get(setup$name, globalenv(), mode = "function"))
}

# Whatever is loaded or compiled now, no point has to.
warm <- function() {
  for (name in setup$preload) suppressWarnings(requireNamespace(name, quietly = TRUE))
  for (name in ls(globalenv())) {
    if (bindingIsLocked(name, globalenv()) || typeof(globalenv()[[name]]) != "closure") next
    try(assign(name, compiler::cmpfun(globalenv()[[name]], list(suppressAll = TRUE)), globalenv()), silent = TRUE)
  }
  ours <- environment(warm)
  for (name in c("read_value", "write_value", "write_elements", "write_head", "answer", "run_point")) {
    assign(name, compiler::cmpfun(ours[[name]], list(suppressAll = TRUE)), ours)
  }
  gc()
}

run_point <- function() {
  request <- receive()
  do.call(Sys.setenv, request[[2L]])
  set.seed(request[[1L]])
  compiler::enableJIT(jit)
  # By name, so that messages and `substitute` show `a` and not all of its value.
  given <- request[[3L]]
  call <- as.call(c(as.name(setup$name), `names<-`(lapply(names(given), as.name), names(given))))
  answer(function() eval(call, list2env(given, parent = globalenv())))
  compiler::enableJIT(0)
  if (.Device != "null device") grDevices::graphics.off()
  while (sink.number() > 0L) sink()
  for (number in getAllConnections()) {
    if (!number %in% connections) try(close(getConnection(number)), silent = TRUE)
  }
}

stay <- function() {
  again <- file(paste0(folder, "again"), "rb", raw = TRUE)
  connections <<- getAllConnections()
  announce("stays")
  while (length(readBin(again, "raw", 1L))) {
    run_point()
    announce("stays")
  }
}

if (!l10n_info()$`UTF-8`) Sys.setlocale("LC_CTYPE", "C.UTF-8")
options(keep.source = TRUE, warn = 1)
go <- file(paste0(folder, "go"), "rb", raw = TRUE)
setup <- receive()
answer(load_function)
if (setup$forks) warm()
is_known <- function(name) exists(name, parent.env(globalenv()), mode = "function")
is_plain <- setup$may_stay && !any(vapply(setup$doubtful, is_known, NA))
connections <- getAllConnections()
temporary <- dir(tempdir(), all.files = TRUE, full.names = TRUE, no.. = TRUE)
fork <- parallel:::mcfork
reap <- parallel:::rmChild
close_descriptor <- parallel:::closeFD
kill <- tools::pskill
child <- NULL
announce("done")

while (length(readBin(go, "raw", 1L))) {
  # A child is left alone until the next point, so that how it ended can be read.
  if (!is.null(child)) reap(child)
  left <- dir(tempdir(), all.files = TRUE, full.names = TRUE, no.. = TRUE)
  if (length(left) > length(temporary)) unlink(setdiff(left, temporary), recursive = TRUE, force = TRUE)
  child <- fork()
  if (inherits(child, "masterProcess")) {
    announce(Sys.getpid())
    # Standard input is now a pipe that nobody writes to.
    close_descriptor(0L)
    nothing <- file("/dev/null", "rb", raw = TRUE)
    run_point()
    if (is_plain) stay() else announce("done")
    kill(Sys.getpid(), 9L)
  }
}
