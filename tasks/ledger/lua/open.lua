-- Stamps a new ledger with its format, and returns the format that it has. args: format
if call('HEXISTS', P .. 'meta', 'format') == 0 then call('HSET', P .. 'meta', 'format', args.format) end
return reply({format = tonumber(call('HGET', P .. 'meta', 'format'))})
