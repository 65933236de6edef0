-- Grants a worker one lease: a collation or a search's proposals, else a stack, else a hedge.
-- args: worker, token, host, machine, speed, python, queues, only (batches), free and total (see `places`),
--       busy (batches that it is running), warm (its last batch), seconds_left, fresh, beat_seconds,
--       apart (it does not share the home), may_propose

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
  call('HSET', P .. 'meta', 'floor', math.max(load_share(batch.owner).usage, floor()))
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

local function claim_collation()
  local due = args.only or call('ZRANGEBYSCORE', P .. 'collate', '-inf', '+inf', 'LIMIT', 0, 32)
  for _, id in ipairs(due) do
    local at = tonumber(call('ZSCORE', P .. 'collate', id))
    local batch = at and load_batch(id)
    if batch and at > now then
      hold_back(at - now)
    elseif batch and (args.only or serves(args, batch.shape)) and not (args.apart and batch.in_home)
      and call('HGET', batch_key(batch, 'standing'), args.worker) ~= 'aside' then
      call('ZREM', P .. 'collate', id)
      batch.collation = args.token
      return grant(batch, {kind = 'collation'})
    elseif batch and #due == 32 then
      call('ZADD', P .. 'collate', now, id)
      hold_back(args.beat_seconds)
    end
  end
end

local searches, expected = call('SRANDMEMBER', P .. 'searches', args.only and 256 or 16), nil

-- A search is proposed for by a worker that could run a trial now. `only_starved` takes those with none pending.
local function claim_proposal(only_starved)
  if #searches >= 16 then hold_back(args.beat_seconds) end
  for _, id in ipairs(searches) do
    local batch = (not args.only or contains(args.only, id)) and load_batch(id)
    if batch and (pending(batch) == 0 or not only_starved) and serves(args, batch.shape) and fits(batch.shape, args.free)
      and has_time(args, batch) and not is_shunned(batch, args.worker) and not is_capped(batch.owner)
      and may_start(batch) and not (args.apart and batch.in_home) then
      if not batch.proposer and args.may_propose and (batch.paused or 0) <= now then
        batch.proposer, batch.paused = args.token, nil
        return grant(batch, {kind = 'proposal'})
      end
      expected = true
      hold_back(args.beat_seconds)
    end
  end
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

local function claim_in_lane(lane)
  if not lane.name then return claim_from(load_batch(lane.head)) end
  local ids = call('ZRANGE', P .. 'lane:' .. lane.name, 0, 31)
  -- Changing batch means changing runner, so a worker stays with its batch while no other has waited long.
  local head, warm = load_batch(lane.head), args.warm and load_batch(args.warm)
  if warm and warm ~= head and warm.lane == lane.name and warm.priority == head.priority
    and now - (head.served or 0) < STICKY_SECONDS then
    table.insert(ids, 1, warm.id)
  end
  for _, id in ipairs(ids) do
    local batch = load_batch(id)
    local claim = claim_from(batch)
    if claim or reserved then return claim end
    if #ids >= 32 then -- batches that this worker cannot take must not hide those that it can
      call('ZADD', P .. 'lane:' .. lane.name, batch.priority * 1e10 + now, id)
      hold_back(args.beat_seconds)
    end
  end
end

local function claim_stack()
  local gpus_reserved = false
  local lanes, passed = open_lanes()
  for _, lane in ipairs(lanes) do
    if fits(lane.shape, args.free) or (lane.shape.gpus == 0 and load_batch(lane.head).varied) then
      local claim = not (gpus_reserved and lane.shape.gpus > 0) and claim_in_lane(lane)
      if claim then
        for _, owner in ipairs(args.only and {} or passed) do bring_up(owner, lane.usage) end
        return claim
      end
      if reserved then return end
      passed[#passed + 1] = lane.shape.owner
    elseif not contains(args.busy, lane.head) then
      -- It is a wide point's turn, so narrow ones may not take the room that comes free.
      local batch = load_batch(lane.head)
      if has_time(args, batch) and is_overdue(batch) and may_start(batch)
        and not is_shunned(batch, args.worker) and call('EXISTS', batch_key(batch, 'open'), batch_key(batch, 'fitting')) > 0 then
        if in_all(lane.shape, 'gpus') <= args.free.gpus + 1e-9 then return hold_back(args.beat_seconds) end
        gpus_reserved = true
      end
    end
  end
end

local function claim_hedge()
  for _, id in ipairs(call('SRANDMEMBER', P .. 'hedged', 8)) do
    local batch = load_batch(id)
    if batch.hedge and pending(batch) == 0 and batch.mean and not batch.resumable and not is_capped(batch.owner)
      and (not args.only or contains(args.only, id))
      and serves(args, batch.shape) and fits(batch.shape, args.free) and has_time(args, batch)
      and not is_shunned(batch, args.worker) and may_start(batch) then
      for _, token in ipairs(call('SRANDMEMBER', batch_key(batch, 'leases'), 32)) do
        local slow = load_lease(token)
        if slow.kind == 'stack' and is_current(slow, batch) and not slow[HEDGE] and not slow.conditions
          and (not batch.varied or suits(batch, size_of(batch, slow.page, slow.runs[1]), args.free)) then
          local early = math.max(1, 2 * batch.mean) - (now - slow.at)
          if early <= 0 and runs_size(slow.runs) == 1 and slow.worker ~= args.worker then
            slow[HEDGE] = args.token
            save_lease(slow)
            local needs = batch.varied and size_of(batch, slow.page, slow.runs[1])
            return grant_stack(batch, slow.page, slow.runs, nil, needs, token)
          end
          hold_back(math.max(early, 1))
        end
      end
    end
  end
end

if not call('ZSCORE', P .. 'workers', args.worker) then return reply({unknown = true}) end
local unheard = load_lease(args.token) -- the request is being repeated
if unheard then release(unheard, false) end
if review() then hold_back(0) end
local claim = call('HEXISTS', P .. 'aside', args.worker) == 0
  and (claim_collation() or claim_proposal(true) or claim_stack() or claim_proposal() or claim_hedge())
if claim then return reply(claim) end
call('ZADD', P .. 'idle', now, args.worker)
return reply({look_again = look_again, expected = expected, epoch = tonumber(call('HGET', P .. 'meta', 'epoch') or 0)})
