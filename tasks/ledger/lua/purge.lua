-- One step in freeing a batch that was deleted, or whose submission never finished. args: batch
if not call('ZSCORE', P .. 'trash', args.batch) then return reply({}) end
local batch = load_batch(args.batch) or {id = args.batch, total = 0}

local tokens = call('SRANDMEMBER', batch_key(batch, 'leases'), 200)
for _, token in ipairs(tokens) do forget_lease(load_lease(token)) end
local blobs = call('SRANDMEMBER', batch_key(batch, 'blobs'), 500)
for _, name in ipairs(blobs) do drop_blob(batch, name) end
local keys = call('SPOP', batch_key(batch, 'keys'), 500)
for _, key in ipairs(keys) do call('UNLINK', key) end
local first = batch.freed_pages or 0
local last = math.min(first + 100, math.ceil(batch.total / PAGE))
for page = first, last - 1 do drop_page(batch, page) end
batch.freed_pages, batch.changed = last, true
if #tokens + #blobs + #keys > 0 or last > first then return reply({more = true}) end

for _, part in ipairs({
  'packs', 'segments', 'data', 'codes', 'open', 'later', 'dependents', 'versions', 'progress', 'collators', 'collated', 'standing',
  'findings', 'inputs', 'written', 'reported', 'trials', 'judged', 'ending', 'fitting',
}) do
  call('UNLINK', batch_key(batch, part))
end
headers[batch.id] = nil
call('DEL', P .. 'b:' .. batch.id)
call('ZREM', P .. 'trash', batch.id)
return reply({})
