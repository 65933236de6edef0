-- `max_running`. A stack runs its points one after another, so it is leases that count, hedges and void ones too.

local ENDING_SECONDS = 3 -- for a worker to hear that a lease has ended, and to kill what ran under it

-- The lease has ended without its worker's doing, so its point may run for a moment yet.
local function keep_place(batch, lease)
  if not batch.max_running then return end
  local key = batch_key(batch, 'ending')
  call('ZREMRANGEBYSCORE', key, '-inf', now)
  call('ZADD', key, now + ENDING_SECONDS, lease.token)
end

-- Also returns the seconds until a place comes free by itself, if one will.
local function is_at_limit(batch)
  if not batch.max_running then return false end
  local free = batch.max_running - call('SCARD', batch_key(batch, 'leases'))
  if free <= 0 then return true end
  return call('ZCOUNT', batch_key(batch, 'ending'), '(' .. now, '+inf') >= free, ENDING_SECONDS / 3
end
