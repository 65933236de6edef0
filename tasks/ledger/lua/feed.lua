-- One step of a stream or an executor: appends segments, drops what its client has taken, and renews its expiry.
-- args: batch; seen, layout (the token that the client last wrote, and a new one); sizes (of the segments in ARGV[3...]);
--       needs (their blobs); spent ({first index, size}... of segments to drop); blobs (to drop); expires_in
-- Nothing waits for the disk. If Redis lost the end of its log, the reply is `behind` and nothing changes.

local batch = live_batch(args.batch)
if not batch then return reply({gone = true}) end
if batch.layout == args.layout and args.layout ~= args.seen then return reply({}) end -- a repeated request
if batch.layout ~= args.seen then return reply({behind = true}) end
if batch.stopped and #args.sizes > 0 then return reply({stopped = true}) end
for _, name in ipairs(args.needs) do
  if call('HEXISTS', P .. 'blob:' .. name, 'pieces') == 0 then return reply({behind = true}) end
end

local spans = {}
for _, segment in ipairs(args.spent) do
  local index, stop = math.max(segment[1], (batch.freed_pages or 0) * PAGE), segment[1] + segment[2]
  while index < stop do
    local key, offset = page_key(batch, math.floor(index / PAGE), 'states'), index % PAGE
    local count = math.min(stop - index, PAGE - offset)
    local letters = call('GETRANGE', key, offset, offset + count - 1)
    if #letters < count or string.find(letters, '[^xfc]') then return reply({behind = true}) end
    spans[#spans + 1] = {key, offset, count}
    index = index + count
  end
end
-- Without their parameters, failed and cancelled points must never be reopened. They still count as what they were.
check_change('f', 'x')
check_change('c', 'x')
for _, span in ipairs(spans) do call('SETRANGE', span[1], span[2], string.rep('x', span[3])) end
for _, segment in ipairs(args.spent) do call('ZREMRANGEBYSCORE', batch_key(batch, 'segments'), segment[1], segment[1]) end
while #spans > 0 do
  local page = batch.freed_pages or 0
  local states = call('GET', page_key(batch, page, 'states')) or ''
  if #states < PAGE or string.find(states, '[^x]') then break end
  drop_page(batch, page)
  batch.freed_pages = page + 1
end
for _, name in ipairs(args.blobs) do drop_blob(batch, name) end

for i, size in ipairs(args.sizes) do
  call('ZADD', batch_key(batch, 'segments'), batch.total, ARGV[2 + i])
  for page = math.floor(batch.total / PAGE), math.floor((batch.total + size - 1) / PAGE) do
    call('ZADD', batch_key(batch, 'open'), page, page)
  end
  batch.total = batch.total + size
end
batch.layout, batch.expires, batch.changed = args.layout, now + args.expires_in, true
call('ZADD', P .. 'expiries', batch.expires, batch.id)
if #args.sizes > 0 then
  if batch.lane then announce_work() end -- it may be in its lane only for points that wait
  refresh(batch)
end
return reply({})
