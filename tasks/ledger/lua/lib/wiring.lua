-- Connecting a stage to the batches that it draws on, and disconnecting it. wiring.py explains a reference.

local function can_wire(references)
  for _, reference in ipairs(references) do
    if not live_batch(reference.batch) then return false end
  end
  return true
end

-- Replaces its references, and blocks its new points, which begin at the index `first`.
local function wire(batch, references, first)
  local wanted = {}
  for _, reference in ipairs(references) do
    local upstream = load_batch(reference.batch)
    upstream.feeds, upstream.changed = upstream.feeds or {}, true
    upstream.feeds[batch.id] = batch.name
    call('ZREM', P .. 'expiries', upstream.id) -- it outlasts all that draws on it
    wanted[reference.blob] = true
  end
  for number, reference in ipairs(batch.references or {}) do
    if not wanted[reference.blob] then drop_blob(batch, reference.blob) end
    call('UNLINK', batch_key(batch, 'watched:' .. number))
  end
  call('UNLINK', batch_key(batch, 'reached'))
  batch.references = references

  local blocked = string.rep('b', math.min(PAGE, batch.total - first))
  while first < batch.total do
    local count = math.min(PAGE - first % PAGE, batch.total - first)
    write_states(batch, math.floor(first / PAGE), first % PAGE, string.sub(blocked, 1, count), count, 'p', 'b')
    first = first + count
  end
  if (batch.blocked or 0) + batch.cancelled > 0 then queue_review(batch, 0, batch.total) end
end

local function unwire(batch)
  for number, reference in ipairs(batch.references or {}) do
    local upstream = live_batch(reference.batch)
    if upstream and upstream.feeds then
      upstream.feeds[batch.id], upstream.changed = nil, true
      if not next(upstream.feeds) then
        upstream.feeds = nil
        if upstream.expires then call('ZADD', P .. 'expiries', upstream.expires, upstream.id) end
      end
    end
    call('UNLINK', batch_key(batch, 'watched:' .. number))
  end
  call('UNLINK', batch_key(batch, 'reached'))
end
