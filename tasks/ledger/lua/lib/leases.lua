-- Ending leases, and the workers that hold them.

local LOST_LIMIT, RESUMABLE_LOST_LIMIT = 20, 1000
-- Two leases on one point are each other's hedge. This stored field of each has the other's token.
local HEDGE = 'twin'

-- A worker may hold a thousand leases, so they are ended in steps. `effort` is what this call has done of that.
local effort, MOST_EFFORT = 0, 200

local function is_spent()
  return effort >= MOST_EFFORT
end

local function load_lease(token)
  return token and unpacked(call('GET', P .. 'lease:' .. token)) or nil
end

local function save_lease(lease)
  call('SET', P .. 'lease:' .. lease.token, pack(lease))
end

-- Whether what the lease was granted for is still wanted.
local function is_current(lease, batch)
  if not batch or batch.deleted then return false end
  if lease.kind == 'collation' then return batch.collation == lease.token end
  if lease.kind == 'proposal' then return batch.proposer == lease.token end
  return lease.generation == batch.generation
end

local function charge(owner, seconds, points)
  local share = load_share(owner)
  share.usage, share.seconds = share.usage + seconds / share.weight, share.seconds + seconds
  if share.cap and share.running >= share.cap and points < 0 then announce_work() end
  share.running, share.changed = share.running + points, true
end

local function forget_lease(lease)
  local batch = load_batch(lease.batch)
  if batch and is_at_limit(batch) then announce_work() end
  call('DEL', P .. 'lease:' .. lease.token, P .. 'lease:' .. lease.token .. ':log')
  call('SREM', P .. 'worker:' .. lease.worker .. ':leases', lease.token)
  call('SREM', P .. 'b:' .. lease.batch .. ':leases', lease.token)
  if lease.kind == 'stack' then charge(lease.owner, (now - lease.at) * lease.cores - lease.charged, -lease.size) end
end

-- Gives up a lease whose point also runs elsewhere. False if it has no hedge.
local function yield_to_hedge(lease)
  local hedge = load_lease(lease[HEDGE])
  if not hedge then return false end
  hedge[HEDGE] = nil
  save_lease(hedge)
  forget_lease(lease)
  return true
end

local function hand_back(batch, lease, runs)
  if #runs == 0 then return end
  if args.block then
    set_runs(batch, lease.page, runs, 'r', 'b')
    return queue_review(batch, lease.page * PAGE + runs[1], lease.page * PAGE + runs[#runs - 1] + runs[#runs])
  end
  local conditions = is_current(lease, batch) and lease.conditions
  set_runs(batch, lease.page, runs, 'r', conditions and 'w' or 'p')
  if conditions then defer(batch, lease.page, runs, conditions) end
  if batch.lane then announce_work() end
end

local function record_loss(batch, lease)
  local offset = lease.runs[1]
  local tries = load_tries(batch, lease.page, offset)
  tries.n, tries.lost = tries.n + 1, (tries.lost or 0) + 1
  local hopeless = tries.lost >= (batch.resumable and RESUMABLE_LOST_LIMIT or LOST_LIMIT)
  local attempt = {
    ending = 'lost', worker = lease.worker, host = lease.host, code = batch.code, ended = now, seconds = now - lease.at,
    error = hopeless and ('Lost: its worker went away ' .. tries.lost .. ' times while running it')
      or 'Lost: its worker went away',
  }
  local live = call('GET', P .. 'lease:' .. lease.token .. ':log')
  record_attempt(batch, lease.page, offset, tries, pack(attempt), live and string.sub(live, 13)) -- past offset and size
  if hopeless then
    set_runs(batch, lease.page, lease.runs, 'r', 'f')
    call('HINCRBY', batch_key(batch, 'versions'), lease.page, 1)
    lease.runs = {}
  end
end

-- Ends a lease without an outcome. `lost` says that its worker went away in the middle.
local function release(lease, lost)
  local batch = load_batch(lease.batch)
  effort = effort + 1 + #(lease.runs or {}) / 128
  if lease.kind == 'collation' then
    if is_current(lease, batch) then
      batch.collation, batch.changed = nil, true
      call('ZADD', P .. 'collate', now, batch.id)
      announce_work()
    end
    return forget_lease(lease)
  end
  if lease.kind == 'proposal' then
    if is_current(lease, batch) then dismiss_proposer(batch) end
    return forget_lease(lease)
  end
  if batch then keep_place(batch, lease) end
  if yield_to_hedge(lease) then return end
  if batch and not batch.deleted then
    if lost and is_current(lease, batch) then
      if runs_size(lease.runs) == 1 then
        record_loss(batch, lease)
      else -- if one of its points kills workers, smaller stacks will find it
        batch.cap = math.max(1, math.floor(runs_size(lease.runs) / 4))
      end
    end
    hand_back(batch, lease, lease.runs)
    refresh(batch)
  end
  forget_lease(lease)
end

-- Returns whether it has ended them all.
local function release_all(worker, lost)
  for _, token in ipairs(call('SMEMBERS', P .. 'worker:' .. worker .. ':leases')) do
    if is_spent() then return false end
    release(load_lease(token), lost)
  end
  return true
end

local function neighbours_key(worker)
  return P .. 'neighbours:' .. string.match(worker.process or '', '^[^/]*')
end

-- Returns whether it is gone. Until then it counts as lost, so that `reap` goes on with it.
local function remove_worker(id)
  call('ZREM', P .. 'idle', id)
  if not release_all(id, true) then
    call('ZADD', P .. 'workers', 'XX', 0, id)
    return false
  end
  local worker = unpacked(call('GET', P .. 'worker:' .. id))
  if worker then
    call('HINCRBY', P .. 'meta', 'slots', -worker.slots)
    call('SREM', neighbours_key(worker), id)
    local crew = worker.crew and P .. 'crew:' .. worker.crew
    if crew and call('HDEL', crew, id) == 1 and call('EXISTS', crew) == 0 then call('DEL', crew .. ':stop') end
    if worker.inbox then call('UNLINK', P .. worker.inbox) end
  end
  call('DEL', P .. 'worker:' .. id)
  call('ZREM', P .. 'workers', id)
  call('ZREM', P .. 'fastest', id)
  effort = effort + 1
  return true
end

-- Recovers the work of lost workers, and returns whether there is more to recover. When nobody at all has been
-- heard for a while, it was probably Redis that was away, so every worker gets time to come back.
local function reap(lease_seconds)
  local meta = call('HMGET', P .. 'meta', 'tick', 'grace')
  local grace = tonumber(meta[2] or 0)
  if now - tonumber(meta[1] or now) > lease_seconds / 2 then grace = now + lease_seconds / 2 end
  call('HSET', P .. 'meta', 'tick', now, 'grace', grace)
  if now < grace then return false end
  for _, id in ipairs(call('ZRANGEBYSCORE', P .. 'workers', '-inf', now, 'LIMIT', 0, MOST_EFFORT + 1)) do
    if is_spent() or not remove_worker(id) then return true end
  end
  return false
end
