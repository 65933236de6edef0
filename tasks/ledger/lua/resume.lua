-- One step in writing out a stop as cancelled points, after which single points can be reopened. args: batch
local batch = live_batch(args.batch)
if not batch then return reply({gone = true}) end
if not batch.stopped then return reply({}) end

local voided = 0
for _, token in ipairs(call('SRANDMEMBER', batch_key(batch, 'leases'), 100)) do
  local lease = load_lease(token)
  if lease.kind == 'stack' and not is_spent() then
    release(lease, false)
    batch.written, voided = nil, voided + 1
  end
end
if voided > 0 then return reply({more = true}) end

local page = batch.written or 0
local last = math.min(page + 8, math.ceil(batch.total / PAGE))
while page < last do
  local letters = page >= (batch.freed_pages or 0) and page_states(batch, page) or ''
  for from in string.gmatch(UNSTARTED .. 's', '.') do -- stranded ones too, which no review has followed since the stop
    if string.find(letters, from, 1, true) then
      local count
      letters, count = string.gsub(letters, from, 'c')
      write_states(batch, page, 0, letters, count, from, 'c')
    end
  end
  call('ZREM', batch_key(batch, 'open'), page)
  page = page + 1
end
batch.written, batch.changed = page, true
if page * PAGE < batch.total then return reply({more = true}) end
batch.written, batch.stopped = nil, nil
return reply({})
