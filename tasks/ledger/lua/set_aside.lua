-- Gives a worker no more work and voids what it holds; with no reason, takes it back. args: worker, reason
if not args.reason then
  call('HDEL', P .. 'aside', args.worker)
  announce_work()
  return reply({})
end
local first = call('HSETNX', P .. 'aside', args.worker, args.reason) == 1
for _, token in ipairs(call('SMEMBERS', P .. 'worker:' .. args.worker .. ':leases')) do release(load_lease(token), false) end
call('PUBLISH', P .. 'wake:' .. args.worker, 'check')
return reply({first = first})
