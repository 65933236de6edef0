-- Granting leases, and whose turn it is. `args` describes the worker, as for claim.

local STICKY_SECONDS, WIDE_PATIENCE_SECONDS = 5, 2

-- The most usage that any owner has had when granted a lease.
local function floor()
  return tonumber(call('HGET', P .. 'meta', 'floor') or 0)
end

-- An owner saves up no credit while it has nothing that can run.
local function bring_up(owner, usage)
  local share = load_share(owner)
  if share.usage < usage or share.joining then
    share.usage, share.joining, share.changed = math.max(share.usage, usage), nil, true
  end
end

local function grant(batch, lease)
  local needs, shape = lease.needs, batch.shape
  if needs then
    shape = grown(needs, {})
    shape.queue, shape.python, shape.owner = batch.shape.queue, batch.shape.python, batch.shape.owner
  end
  lease.token, lease.worker, lease.host, lease.batch, lease.at = args.token, args.worker, args.host, batch.id, now
  save_lease(lease)
  call('SADD', P .. 'worker:' .. args.worker .. ':leases', args.token)
  if lease.kind ~= 'proposal' then call('SADD', batch_key(batch, 'leases'), args.token) end -- those count for max_running
  call('ZREM', P .. 'idle', args.worker)
  batch.changed = true
  return {
    lease = lease, name = batch.name, spec = batch.spec, layout = batch.layout, shape = shape,
    time_limit = (needs or batch).time_limit, revision = batch.revision, total = batch.total, max_running = batch.max_running,
  }
end

-- `needs` is the size of a varied batch's points.
local function grant_stack(batch, page, runs, conditions, needs, hedged)
  -- Slots that were started for certain batches are not the pool's, so they cost no slot time.
  local size, cores = runs_size(runs), args.only and 0 or in_all(needs or batch.shape, 'cores')
  local estimate = cores * size * (batch.mean or 1)
  if load_share(batch.owner).usage > floor() then call('HSET', P .. 'meta', 'floor', load_share(batch.owner).usage) end
  charge(batch.owner, estimate, size)
  local claim = grant(batch, {
    kind = 'stack', generation = batch.generation, page = page, runs = runs, size = size, taken = 0,
    conditions = conditions, [HEDGE] = hedged, owner = batch.owner, cores = cores, charged = estimate, needs = needs,
    crew = needs and crew() or nil,
  })
  if call('EXISTS', page_key(batch, page, 'tries')) == 1 then
    local offsets = {}
    for i = 1, #runs, 2 do
      for offset = runs[i], runs[i] + runs[i + 1] - 1 do offsets[#offsets + 1] = offset end
    end
    claim.tries = {}
    for i, tries in ipairs(call('HMGET', page_key(batch, page, 'tries'), unpack(offsets))) do
      if tries then claim.tries[#claim.tries + 1] = {offsets[i], unpacked(tries)} end
    end
  end
  if not batch.started then
    batch.started = now
    note_progress(batch, true)
  end
  return claim
end

local function is_capped(owner)
  local share = load_share(owner)
  return share.cap and share.running >= share.cap
end

-- An owner with new work starts level with the rivals that it meets here, and not with those on other machines.
local function level_newcomers(lanes)
  local least
  for _, lane in ipairs(lanes) do
    local share = load_share(lane.shape.owner)
    if not share.joining then least = math.min(least or share.usage, share.usage) end
  end
  for _, lane in ipairs(lanes) do
    if load_share(lane.shape.owner).joining then bring_up(lane.shape.owner, least or floor()) end
  end
end

-- Lanes that this worker could ever serve: the owner that has had least first, then by priority and waiting time.
-- Also the owners that are left out for their cap.
local function open_lanes()
  local lanes, capped = {}, {}
  local function consider(name, shape, head, score)
    if not serves(args, shape) or not fits(shape, args.total) then return end
    if is_capped(shape.owner) then
      capped[#capped + 1] = shape.owner
    else
      lanes[#lanes + 1] = {name = name, shape = shape, head = head, score = score}
    end
  end
  if args.only then
    for _, id in ipairs(args.only) do
      local batch = load_batch(id)
      if batch and batch.lane then consider(nil, batch.shape, id, lane_score(batch)) end
    end
  else
    local all = call('HGETALL', P .. 'lanes')
    for i = 1, #all, 2 do
      local head = call('ZRANGE', P .. 'lane:' .. all[i], 0, 0, 'WITHSCORES')
      consider(all[i], unpacked(all[i + 1]), head[1], tonumber(head[2]))
    end
    level_newcomers(lanes)
  end
  for _, lane in ipairs(lanes) do lane.usage = load_share(lane.shape.owner).usage end
  table.sort(lanes, function(a, b)
    if a.usage ~= b.usage then return a.usage < b.usage end
    return a.score < b.score
  end)
  return lanes, capped
end

local function is_overdue(batch)
  return now - (batch.served or 0) > WIDE_PATIENCE_SECONDS
end

local reserved -- it is a wide point's turn, so narrow ones may not take the room that comes free

local function claim_from(batch)
  local page, runs, conditions, needs = (batch.varied and take_fitting or take)(batch)
  reserved = not page and needs and is_overdue(batch)
  if not page then return end
  local claim = grant_stack(batch, page, runs, conditions, needs)
  batch.served = now
  if batch.left and args.speed > batch.left.speed then batch.left = nil end
  if pending(batch) > 0 then
    call('ZADD', P .. 'lane:' .. batch.lane, lane_score(batch), batch.id)
    wake(2)
  else
    leave_lane(batch)
    if batch.hedge then announce_work() end
  end
  return claim
end

-- Changing batch means changing runner, so a worker stays with its batch while no other has waited long.
local function stays_with(batch, lane)
  local head = load_batch(lane.head)
  return batch ~= head and batch.lane == lane.name and batch.priority == head.priority
    and now - (head.served or 0) < STICKY_SECONDS
end
