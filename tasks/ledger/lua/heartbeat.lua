-- Registers a worker or renews all its leases, settles any difference over which it holds, and recovers lost work.
-- args: worker (its description), held (tokens), resumable (batches), patience, lease_seconds,
--       generations (by batch, if all that it holds are stacks that were granted in those)

local CROWD = 100 -- workers
local worker = args.worker

-- After a restart, a crowd takes longer to connect than a lease lasts. So nobody counts as lost while others who were
-- long silent keep coming back; but for at most half of the time, so that a bad network cannot put recovery off for ever.
local function wait_for_stragglers(lease)
  local due = tonumber(call('ZSCORE', P .. 'workers', worker.id))
  if not due or now - (due - args.patience) <= lease / 2 or call('ZCARD', P .. 'workers') < CROWD then return end
  local meta = call('HMGET', P .. 'meta', 'straggling', 'grace')
  local since = tonumber(meta[1] or 0)
  if now - since > 6 * lease then since = now end
  if now - since < 3 * lease then
    call('HSET', P .. 'meta', 'straggling', since, 'grace', math.max(tonumber(meta[2] or 0), now + lease / 4))
  end
end

wait_for_stragglers(args.lease_seconds)
if call('ZADD', P .. 'workers', now + args.patience, worker.id) == 1 then
  call('HINCRBY', P .. 'meta', 'slots', worker.slots)
  call('ZADD', P .. 'fastest', worker.speed, worker.id)
  call('SADD', neighbours_key(worker), worker.id)
else -- its pool may have been resized
  local grown = worker.slots - (unpacked(call('GET', P .. 'worker:' .. worker.id)) or worker).slots
  if grown ~= 0 then call('HINCRBY', P .. 'meta', 'slots', grown) end
end
worker.seen = now
call('SET', P .. 'worker:' .. worker.id, pack(worker))

local held, void, aside = {}, {}, call('HGET', P .. 'aside', worker.id)
local granted, stands = call('SMEMBERS', P .. 'worker:' .. worker.id .. ':leases'), {}

-- While their batches go on as they were, leases need not be read one by one.
local function are_all_current()
  for id, generation in pairs(args.generations) do
    if not is_current({generation = generation}, load_batch(id)) then return false end
  end
  return true
end

if args.generations and not aside and are_all_current() then
  for _, token in ipairs(granted) do stands[token] = true end
end
for _, token in ipairs(args.held) do
  held[token] = true
  local lease = not stands[token] and load_lease(token)
  if not stands[token] and (not lease or aside or not is_current(lease, load_batch(lease.batch))) then
    void[#void + 1] = token
    if lease then release(lease, false) end
    if is_spent() then break end
  end
end
-- A claim whose reply was lost, or a commit that was lost with the end of Redis's log.
for _, token in ipairs(granted) do
  if not held[token] and not is_spent() then release(load_lease(token), false) end
end
for _, id in ipairs(args.resumable) do
  local batch = load_batch(id)
  if batch and not batch.resumable then batch.resumable, batch.changed = true, true end
end

local more = reap(args.lease_seconds) or is_spent()
if not more and review() then announce_work() end
local expired = call('ZRANGEBYSCORE', P .. 'expiries', '-inf', now, 'LIMIT', 0, 1)[1]
local meta = call('HMGET', P .. 'meta', 'epoch', 'format')
return reply({
  workers = #args.held == 0 and call('ZCARD', P .. 'workers') or nil,
  void = void, more = more, expired = expired, aside = aside or nil,
  epoch = tonumber(meta[1] or 0), format = tonumber(meta[2] or 0),
})
