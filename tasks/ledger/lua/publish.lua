-- Publishes a task by name, or withdraws it, and leaves the blobs of the version before to `purge`.
-- args: name, holder (of the new version's blobs; none to withdraw). ARGV[3]: its record.
-- The holder is a record of its own, since Lua cannot unpack the binary parts of the task's.
local tasks, holders = P .. 'records:published', P .. 'records:published-holders'
local old = unpacked(call('HGET', holders, args.name))
if args.holder then
  call('HSET', tasks, args.name, ARGV[3])
  call('HSET', holders, args.name, pack(args.holder))
  call('ZREM', P .. 'trash', args.holder)
else
  call('HDEL', tasks, args.name)
  call('HDEL', holders, args.name)
end
if not old or old == args.holder then return reply({}) end
call('ZADD', P .. 'trash', now, old)
return reply({replaced = old})
