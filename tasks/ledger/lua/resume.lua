-- One step in writing out a stop as cancelled points, after which single points can be reopened. args: batch
local batch = live_batch(args.batch)
if not batch then return reply({gone = true}) end
if not batch.stopped then return reply({}) end

local voided = 0
for _, token in ipairs(call('SRANDMEMBER', batch_key(batch, 'leases'), 100)) do
  local lease = load_lease(token)
  if lease.kind == 'stack' then
    release(lease, false)
    batch.written, voided = nil, voided + 1
  end
end
if voided > 0 then return reply({more = true}) end

local page, budget = batch.written or 0, 4000
while page * PAGE < batch.total and budget > 0 do
  local states = page >= (batch.freed_pages or 0) and page_states(batch, page) or ''
  for start, run in string.gmatch(states, '()([pw]+)') do
    set_states(batch, page, start - 1, #run, 'p', 'c')
    budget = budget - 1
  end
  call('ZREM', batch_key(batch, 'open'), page)
  page, budget = page + 1, budget - 200
end
batch.written, batch.changed = page, true
if page * PAGE < batch.total then return reply({more = true}) end
batch.written, batch.stopped = nil, nil
return reply({})
