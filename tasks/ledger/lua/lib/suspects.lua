-- A worker on which everything fails must not fail the batch, but nor may a failing region of the space cost a good
-- worker. So once a worker has failed several points and done none, while another has done some, one of its failures
-- is tried elsewhere. If that succeeds, the worker is set aside for this batch and all its failures run again.

local SUSPECT_AFTER, BLAME_LIMIT = 5, 2000

local function blamed_key(batch, worker)
  return batch_key(batch, 'blamed:' .. worker)
end

local function reopen_failure(batch, index, to)
  local page, offset = math.floor(index / PAGE), index % PAGE
  if call('GETRANGE', page_key(batch, page, 'states'), offset, offset) ~= 'f' then return false end
  forgive_tries(batch, page, offset)
  set_states(batch, page, offset, 1, 'f', to)
  call('HINCRBY', batch_key(batch, 'versions'), page, 1)
  return true
end

local function set_standing(batch, worker, standing)
  call('HSET', batch_key(batch, 'standing'), worker, standing)
  batch.suspects = batch.suspects or {}
  batch.suspects[worker] = standing == 'suspect' or nil
  if not next(batch.suspects) then batch.suspects = nil end
  if standing == 'proven' or standing == 'aside' then call('DEL', blamed_key(batch, worker)) end
end

local function send_probes(batch)
  if not batch.suspects or not batch.witness or not call('ZSCORE', P .. 'workers', batch.witness) then return end
  local suspects = {}
  for worker in pairs(batch.suspects) do suspects[#suspects + 1] = worker end
  for _, worker in ipairs(suspects) do
    local index = tonumber(call('LINDEX', blamed_key(batch, worker), -1))
    if index and reopen_failure(batch, index, 'w') then
      defer(batch, math.floor(index / PAGE), {index % PAGE, 1}, {probe = worker, witness = batch.witness})
      set_standing(batch, worker, 'probed')
      batch.probing = (batch.probing or 0) + 1
      announce_work()
    else
      set_standing(batch, worker, 'proven')
    end
  end
end

local function judge_probe(batch, lease, succeeded)
  local suspect = lease.conditions.probe
  batch.probing = (batch.probing or 1) > 1 and batch.probing - 1 or nil
  if call('HGET', batch_key(batch, 'standing'), suspect) ~= 'probed' then return end
  if succeeded and lease.worker ~= suspect then
    for _, index in ipairs(call('LRANGE', blamed_key(batch, suspect), 0, -1)) do
      reopen_failure(batch, tonumber(index), 'p')
    end
    set_standing(batch, suspect, 'aside')
    announce_work()
  else
    set_standing(batch, suspect, 'proven')
  end
end

-- `failed` lists the offsets that this commit failed; `unfit` says that the worker could not even load the code.
local function review_worker(batch, lease, done, failed, unfit)
  if lease.conditions and lease.conditions.probe and done + #failed > 0 then judge_probe(batch, lease, done > 0) end
  local standing = call('HGET', batch_key(batch, 'standing'), lease.worker)
  if done > 0 then
    batch.witness = lease.worker
    if standing ~= 'proven' then set_standing(batch, lease.worker, 'proven') end
  elseif #failed > 0 and standing == 'aside' then
    for _, offset in ipairs(failed) do reopen_failure(batch, lease.page * PAGE + offset, 'p') end
  elseif #failed > 0 and standing ~= 'proven' then
    local key = blamed_key(batch, lease.worker)
    local blamed = call('LLEN', key)
    if blamed == 0 then call('SADD', batch_key(batch, 'keys'), key) end
    if blamed < 2 * BLAME_LIMIT then
      for _, offset in ipairs(failed) do blamed = call('RPUSH', key, lease.page * PAGE + offset) end
    end
    if not standing and (unfit or blamed >= SUSPECT_AFTER) then set_standing(batch, lease.worker, 'suspect') end
  end
  send_probes(batch)
end

-- Only so many failures can be undone at once, so a suspect that has reached them waits while others may yet succeed.
local function is_shunned(batch, worker)
  local standing = call('HGET', batch_key(batch, 'standing'), worker)
  if not standing or standing == 'proven' then return false end
  if standing == 'aside' then return true end
  if call('LLEN', blamed_key(batch, worker)) < BLAME_LIMIT then return false end
  if standing == 'probed' then return batch.witness and call('ZSCORE', P .. 'workers', batch.witness) and true end
  for _, token in ipairs(call('SRANDMEMBER', batch_key(batch, 'leases'), 8)) do
    if call('HGET', batch_key(batch, 'standing'), load_lease(token).worker) ~= 'suspect' then return true end
  end
  return false
end
