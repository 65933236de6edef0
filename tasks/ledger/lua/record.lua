-- Writes or removes a named record, if it is still as the caller saw it.
-- args: kind, name, guarded. ARGV[3]: the record, or nothing to remove it. ARGV[4]: what the caller saw.
local key = P .. 'records:' .. args.kind
if args.guarded and (call('HGET', key, args.name) or '') ~= ARGV[4] then return reply({conflict = true}) end
if #ARGV[3] > 0 then call('HSET', key, args.name, ARGV[3]) else call('HDEL', key, args.name) end
return reply({})
