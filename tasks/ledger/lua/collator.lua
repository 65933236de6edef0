-- Asks for a function to be called on a batch's table whenever it settles. args: batch, name. ARGV[3]: what to call.
local batch = live_batch(args.batch)
if not batch then return reply({gone = true}) end
call('HSET', batch_key(batch, 'collators'), args.name, ARGV[3])
call('HDEL', batch_key(batch, 'collated'), args.name)
batch.collated, batch.collation, batch.collation_failures, batch.collation_error = nil, nil, nil, nil
batch.changed = true
if batch.settled then
  call('ZADD', P .. 'collate', now, batch.id)
  announce_work()
end
return reply({})
