-- Stamps a new or older ledger with this format, and returns the format that it has. args: format
-- Later formats only add, so there is nothing to convert.
if tonumber(call('HGET', P .. 'meta', 'format') or 0) < args.format then
  call('HDEL', P .. 'meta', 'format') -- a Redis at its maxmemory lets a script write once it has deleted something
  call('HSET', P .. 'meta', 'format', args.format)
end
return reply({format = tonumber(call('HGET', P .. 'meta', 'format'))})
