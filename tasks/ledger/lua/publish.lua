-- Publishes a task by name, or withdraws it, and leaves the blobs of the version before to `purge`.
-- args: name, holder (of the new version's blobs). ARGV[3]: its record, which names that holder; nothing to withdraw.
local key = P .. 'records:published'
local old = unpacked(call('HGET', key, args.name))
if args.holder then
  call('HSET', key, args.name, ARGV[3])
  call('ZREM', P .. 'trash', args.holder)
else
  call('HDEL', key, args.name)
end
if not old or old.holder == args.holder then return reply({}) end
call('ZADD', P .. 'trash', now, old.holder)
return reply({replaced = old.holder})
