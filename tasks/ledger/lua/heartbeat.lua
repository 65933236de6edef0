-- Registers a worker or renews all its leases, settles any difference over which it holds, and recovers lost work.
-- args: worker (its description), held (tokens), resumable (batches), patience, lease_seconds

local worker = args.worker
if call('ZADD', P .. 'workers', now + args.patience, worker.id) == 1 then
  call('HINCRBY', P .. 'meta', 'slots', worker.slots)
  call('ZADD', P .. 'fastest', worker.speed, worker.id)
  call('SADD', neighbours_key(worker), worker.id)
end
worker.seen = now
call('SET', P .. 'worker:' .. worker.id, pack(worker))

local held, void, aside = {}, {}, call('HGET', P .. 'aside', worker.id)
for _, token in ipairs(args.held) do
  held[token] = true
  local lease = load_lease(token)
  if not lease or aside or not is_current(lease, load_batch(lease.batch)) then
    void[#void + 1] = token
    if lease then release(lease, false) end
    if is_spent() then break end
  end
end
-- A claim whose reply was lost, or a commit that was lost with the end of Redis's log.
for _, token in ipairs(call('SMEMBERS', P .. 'worker:' .. worker.id .. ':leases')) do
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
  void = void, more = more, expired = expired, aside = aside or nil,
  epoch = tonumber(meta[1] or 0), format = tonumber(meta[2] or 0),
})
