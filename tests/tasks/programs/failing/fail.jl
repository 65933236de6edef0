how, n = ARGS[1], parse(Int, ARGS[2])
solve(n) = error("diverged at step $n")
how == "error" && solve(n)
how == "index" && zeros(3)[n + 3]
how == "domain" && sqrt(-1.0 * n)
how == "method" && n + "a"
how == "task" && fetch(Threads.@spawn error("no root in step $n"))
how == "other-task" && fetch(Threads.@spawn zeros(3)[n + 3])
how == "segv" && unsafe_store!(Ptr{Int}(8), n)
