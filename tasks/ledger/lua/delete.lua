-- Takes a batch out of sight at once, and leaves what it held to `purge`. args: batch
local batch = live_batch(args.batch)
if not batch then return reply({gone = true}) end
if batch.feeds then return reply({name = batch.name, feeds = batch.feeds}) end
unwire(batch)
batch.deleted = true
stop(batch, 'it was deleted')
refresh(batch)
call('HDEL', P .. 'names', batch.owner .. '/' .. batch.name)
call('ZREM', P .. 'collate', batch.id)
call('ZREM', P .. 'expiries', batch.id)
call('ZADD', P .. 'trash', now, batch.id)
call('PUBLISH', P .. 'check', '')
return reply({})
