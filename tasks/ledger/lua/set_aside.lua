-- Gives a worker no more work and voids what it holds; with no reason, takes it back. args: worker, reason
if not args.reason then
  call('HDEL', P .. 'aside', args.worker)
  announce_work()
  return reply({})
end
local first = call('HSETNX', P .. 'aside', args.worker, args.reason) == 1
local more = not release_all(args.worker, false) -- the rest can commit nothing, and its heartbeats end them
call('PUBLISH', P .. 'wake:' .. args.worker, 'check')
return reply({first = first, more = more})
