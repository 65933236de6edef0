-- What follows from a change to a batch: its place in the lanes, waking workers, settling, and its dependents.

local function unsettled(batch)
  return batch.total - batch.done - batch.failed - batch.cancelled
end

-- Without those that are blocked.
local function pending(batch)
  return unsettled(batch) - batch.running - (batch.blocked or 0)
end

-- A few workers are woken when work appears, and each that finds some wakes more. None is woken twice.
local function wake(count)
  local woken = call('ZPOPMAX', P .. 'idle', count)
  for i = 1, #woken, 2 do call('PUBLISH', P .. 'wake:' .. woken[i], '') end
end

local announced
local function announce_work()
  if announced then return end
  announced = true
  call('HINCRBY', P .. 'meta', 'epoch', 1)
  wake(16)
end

local function lane_name(shape)
  local cores = shape.ranks and shape.ranks .. 'x' .. shape.cores or shape.cores
  return table.concat({shape.queue, shape.python, cores, shape.memory, shape.gpus, shape.owner}, '|')
end

local function lane_score(batch)
  return batch.priority * 1e10 + (batch.served or batch.created - 1e9)
end

local function leave_lane(batch)
  if not batch.lane then return end
  call('ZREM', P .. 'lane:' .. batch.lane, batch.id)
  if call('EXISTS', P .. 'lane:' .. batch.lane) == 0 then call('HDEL', P .. 'lanes', batch.lane) end
  batch.lane = nil
end

local function enter_lane(batch)
  batch.lane = lane_name(batch.shape) .. (batch.varied and '|varied' or '')
  if call('HSETNX', P .. 'lanes', batch.lane, pack(batch.shape)) == 1 then
    local share = load_share(batch.owner)
    share.joining, share.changed = true, true -- see claim
  end
  call('ZADD', P .. 'lane:' .. batch.lane, lane_score(batch), batch.id)
  announce_work()
end

local function note_progress(batch, force)
  if force or now - (batch.noted or 0) >= math.max(1, (now - (batch.started or now)) / 100) then
    batch.noted = now
    if call('RPUSH', batch_key(batch, 'progress'), pack({now, batch.done, batch.failed})) > 2000 then
      call('LPOP', batch_key(batch, 'progress'))
    end
  end
end

-- The table that was collated, or is being, is out of date.
local function outdate(batch)
  batch.revision, batch.collation, batch.collation_failures, batch.changed = batch.revision + 1, nil, nil, true
  batch.collation_error = nil
  if batch.settled and not batch.deleted and not batch.transient then
    call('ZADD', P .. 'collate', now, batch.id)
    announce_work()
  end
end

-- All that is not settled reads as cancelled at once, and the leases become void. `resume` undoes it.
local function stop(batch, reason)
  if batch.stopped or batch.settled then return end
  batch.stopped, batch.generation, batch.changed = reason, batch.generation + 1, true
  batch.unproposed = nil
  if batch.feeds then note_span(batch, 'all', 0, batch.total) end
  if batch.running > 0 then call('PUBLISH', P .. 'check', '') end
end

-- What a search's proposer knows is out of date. Another is leased once `seconds` have passed.
local function dismiss_proposer(batch, seconds)
  if not batch.unproposed then return end
  batch.proposer, batch.changed = nil, true
  if seconds then batch.paused = seconds > 0 and now + seconds or nil end
  announce_work()
end

-- Appends pending points. Their segments are ARGV[3...].
local function append_segments(batch, sizes)
  local first, key = batch.total, batch_key(batch, 'open')
  for i, size in ipairs(sizes) do
    call('ZADD', batch_key(batch, 'segments'), batch.total, ARGV[2 + i])
    batch.total = batch.total + size
  end
  if batch.total == first then return end
  for page = math.floor(first / PAGE), math.floor((batch.total - 1) / PAGE) do
    local name = string.format('%d', page) -- far quicker than Redis's own way with a number
    call('ZADD', key, name, name)
  end
end

local function unmet_reason(earlier)
  return 'it was to start after ' .. earlier.name .. ', which did not finish all its points'
end

-- Of a batch that has settled. A search that was cut short may have done all the points that it has.
local function is_unfinished(batch)
  return batch.done < batch.total or batch.search_failed or (batch.searched and batch.stopped)
end

-- Makes it wait for those of its earlier batches that have not settled. Returns one that settled unfinished, if any.
local function await_earlier(batch)
  local unfinished
  batch.blockers = nil
  for _, id in ipairs(batch.after or {}) do
    local earlier = live_batch(id)
    if earlier and not earlier.settled then
      batch.blockers = batch.blockers or {}
      batch.blockers[id] = earlier.name
      call('SADD', batch_key(earlier, 'dependents'), batch.id)
    elseif earlier and is_unfinished(earlier) then
      unfinished = unfinished or earlier
    end
  end
  return unfinished
end

-- Offers its proposals to workers, or not. Those of a stage are due once the batches upstream have all their points.
local function offer_proposals(batch)
  local awaits = nil
  for _, reference in ipairs(batch.unproposed and batch.references or {}) do
    local upstream = live_batch(reference.batch)
    if upstream and upstream.unproposed then awaits = true end
  end
  if awaits ~= batch.awaits_sources then batch.awaits_sources, batch.changed = awaits, true end
  local is_due = batch.unproposed and not batch.blockers and not awaits
  if call(is_due and 'SADD' or 'SREM', P .. 'searches', batch.id) == 1 and is_due then announce_work() end
end

local refresh

local function tell_dependents(batch)
  for _, id in ipairs(call('SMEMBERS', batch_key(batch, 'dependents'))) do
    local dependent = live_batch(id)
    if dependent and dependent.blockers and dependent.blockers[batch.id] then
      dependent.blockers[batch.id] = nil
      if not next(dependent.blockers) then dependent.blockers = nil end
      if is_unfinished(batch) and not dependent.despite_failure then stop(dependent, unmet_reason(batch)) end
      refresh(dependent)
    end
  end
  call('DEL', batch_key(batch, 'dependents'))
end

-- Every operation that changes a batch ends with this.
refresh = function(batch)
  batch.changed = true
  if batch.max_failures and batch.failed - (batch.old_failures or 0) >= batch.max_failures
    and unsettled(batch) + (batch.unproposed or 0) > 0 and not batch.probing then
    stop(batch, 'it reached max_failures=' .. batch.max_failures)
  end
  local runnable = pending(batch) > 0 and not batch.stopped and not batch.blockers
  if runnable and not batch.lane then enter_lane(batch) elseif not runnable then leave_lane(batch) end

  if batch.searched then
    if batch.stopped or not batch.unproposed then batch.unproposed, batch.proposer, batch.paused = nil, nil, nil end
    offer_proposals(batch)
    for id in pairs(batch.feeds or {}) do
      local stage = live_batch(id)
      if stage and stage.unproposed then offer_proposals(stage) end
    end
  end

  local settled = batch.stopped or (unsettled(batch) == 0 and not batch.open and not batch.unproposed)
  if settled and not batch.settled then
    batch.settled, batch.probing = now, nil
    note_progress(batch, true)
    call('SREM', P .. 'hedged', batch.id)
    call('UNLINK', batch_key(batch, 'later'))
    outdate(batch)
    tell_dependents(batch)
  elseif not settled and batch.settled then
    batch.settled, batch.started = nil, nil
    batch.old_seconds, batch.old_settled = batch.seconds, batch.done + batch.failed
    call('ZREM', P .. 'collate', batch.id)
    outdate(batch)
  end
  if batch.hedge and not settled then call('SADD', P .. 'hedged', batch.id) end
  if batch.feeds then tell_downstream(batch) end
  batch.news = batch.settled and 'settled' or ''
end
