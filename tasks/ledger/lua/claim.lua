-- Grants a worker one lease: a collation or a search's proposals, else a stack, else a hedge.
-- args: worker, token, host, machine, speed, python, queues, only (batches), free and total (see `places`),
--       busy (batches that it is running), warm (its last batch), seconds_left, fresh, beat_seconds,
--       kept (batches with an idle runner, each with the seconds that it took to start),
--       apart (it does not share the home), may_propose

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

local function claim_in_lane(lane)
  if not lane.name then return claim_from(load_batch(lane.head)) end
  local ids = call('ZRANGE', P .. 'lane:' .. lane.name, 0, 31)
  local warm = args.warm and load_batch(args.warm)
  if warm and stays_with(warm, lane) then table.insert(ids, 1, warm.id) end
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

-- Work for a runner that was dear to start may keep other work waiting for this many times its start.
local DEAR_SECONDS, TIMES_ITS_START, LONGEST_WAIT_SECONDS = 1, 10, 600

-- Work for a dear idle runner goes ahead of the batch whose turn it is, unless that has a runner here too, has a better
-- priority, has waited long, or belongs to another owner.
local function claim_for_kept(lanes)
  local first, kept = lanes[1], args.kept or {}
  if not first then return end
  for _, each in ipairs(kept) do
    if each[1] == first.head then return end
  end
  for _, each in ipairs(kept) do
    local batch = each[2] >= DEAR_SECONDS and load_batch(each[1])
    local patience = math.min(TIMES_ITS_START * each[2], LONGEST_WAIT_SECONDS)
    for _, lane in ipairs(batch and lanes or {}) do
      if lane.head == batch.id or (lane.name and lane.name == batch.lane) then
        local due = load_batch(first.head)
        if batch.owner == due.owner and batch.priority <= due.priority and now - (due.served or 0) < patience
          and fits(lane.shape, args.free) then
          local claim = claim_from(batch)
          if claim then return claim end
          reserved = false
        end
      end
    end
  end
end

local function claim_stack()
  local gpus_reserved = false
  local lanes, passed = open_lanes()
  local warm = claim_for_kept(lanes)
  if warm then
    for _, owner in ipairs(args.only and {} or passed) do bring_up(owner, lanes[1].usage) end
    return warm
  end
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
