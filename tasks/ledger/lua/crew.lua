-- Replaces what a worker holds on its pilot's nodes, and gives what the pilot's other workers hold.
-- args: crew, worker, wake (the others should look now), stop (why the pilot ends). ARGV[3]: the holdings.

local key, mates = P .. 'crew:' .. args.crew, {}
if call('ZSCORE', P .. 'workers', args.worker) then -- or nothing would remove them
  call('HSET', key, args.worker, ARGV[3])
  if args.stop then call('SET', key .. ':stop', args.stop, 'NX') end
end
local all = call('HGETALL', key)
for i = 1, #all, 2 do
  if all[i] ~= args.worker then
    mates[#mates + 1] = {all[i], all[i + 1]}
    if args.wake then call('PUBLISH', P .. 'wake:' .. all[i], '') end
  end
end
return reply({mates = mates, stop = call('GET', key .. ':stop') or nil})
