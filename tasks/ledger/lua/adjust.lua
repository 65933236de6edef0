-- Changes settings of a batch that do not alter its points. args: batch, settings, unset, expires_in,
-- outdate (its table must be written again)
local batch = live_batch(args.batch)
if not batch then return reply({gone = true}) end
leave_lane(batch)
for _, field in ipairs(args.unset) do batch[field] = nil end
for field, value in pairs(args.settings) do batch[field] = value end
if args.expires_in then batch.expires = now + args.expires_in end
call('ZREM', P .. 'expiries', batch.id)
if batch.expires and not batch.feeds then call('ZADD', P .. 'expiries', batch.expires, batch.id) end
if args.outdate then outdate(batch) end
refresh(batch)
return reply({})
