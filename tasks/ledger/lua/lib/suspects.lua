-- A worker on which everything fails must not fail the batch, but nor may a failing region of the space cost a good
-- worker. So once a worker has failed several points and done none, while another has done some, one of its failures
-- is tried elsewhere. If that succeeds, the worker is set aside for this batch and all its failures run again.

local SUSPECT_AFTER, BLAME_LIMIT = 5, 2000

local function blamed_key(batch, worker)
  return batch_key(batch, 'blamed:' .. worker)
end

-- Those of these points that have failed get a new start. Returns how many they are.
local function reopen_failures(batch, indices, to)
  local by_page, count = {}, 0
  for _, index in ipairs(indices) do
    local page = math.floor(index / PAGE)
    by_page[page] = by_page[page] or {}
    table.insert(by_page[page], index % PAGE)
  end
  for page, offsets in pairs(by_page) do
    table.sort(offsets)
    local states, failed, runs = call('GET', page_key(batch, page, 'states')) or '', {}, {}
    for i, offset in ipairs(offsets) do
      if offset ~= offsets[i - 1] and string.sub(states, offset + 1, offset + 1) == 'f' then
        failed[#failed + 1] = string.format('%d', offset)
        runs[#runs + 1] = offset
        runs[#runs + 1] = 1
      end
    end
    if #failed > 0 then
      forgive_tries(batch, page, failed)
      set_runs(batch, page, runs, 'f', to)
      call('HINCRBY', batch_key(batch, 'versions'), page, 1)
    end
    count = count + #failed
  end
  return count
end

local function set_standing(batch, worker, standing)
  call('HSET', batch_key(batch, 'standing'), worker, standing)
  batch.suspects = batch.suspects or {}
  batch.suspects[worker] = standing == 'suspect' or nil
  if not next(batch.suspects) then batch.suspects = nil end
  if standing == 'proven' or standing == 'aside' then call('DEL', blamed_key(batch, worker)) end
end

local function can_witness(worker)
  return worker and call('ZSCORE', P .. 'workers', worker) and call('HEXISTS', P .. 'aside', worker) == 0
end

local function send_probes(batch)
  if not batch.suspects or not can_witness(batch.witness) then return end
  local suspects = {}
  for worker in pairs(batch.suspects) do suspects[#suspects + 1] = worker end
  for _, worker in ipairs(suspects) do
    local index = tonumber(call('LINDEX', blamed_key(batch, worker), -1))
    if index and reopen_failures(batch, {index}, 'w') > 0 then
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
    reopen_failures(batch, call('LRANGE', blamed_key(batch, suspect), 0, -1), 'p')
    set_standing(batch, suspect, 'aside')
    announce_work()
  else
    set_standing(batch, suspect, 'proven')
  end
end

-- Only so many failures can be undone at once, so a suspect that has reached them waits while others may yet succeed.
local function is_shunned(batch, worker)
  local standing = call('HGET', batch_key(batch, 'standing'), worker)
  if not standing or standing == 'proven' then return false end
  if standing == 'aside' then return true end
  if call('LLEN', blamed_key(batch, worker)) < BLAME_LIMIT then return false end
  if standing == 'probed' then return can_witness(batch.witness) end
  for _, token in ipairs(call('SRANDMEMBER', batch_key(batch, 'leases'), 8)) do
    if call('HGET', batch_key(batch, 'standing'), load_lease(token).worker) ~= 'suspect' then return true end
  end
  return false
end

-- `done` counts this commit's results, those that await a replica too; `failed` lists the indices that it failed;
-- `unfit` says that the worker could not even load the code.
local function review_worker(batch, lease, done, failed, unfit)
  if lease.conditions and lease.conditions.probe and done + #failed > 0 then judge_probe(batch, lease, done > 0) end
  local standing = call('HGET', batch_key(batch, 'standing'), lease.worker)
  if done > 0 then
    batch.witness = lease.worker
    if standing ~= 'proven' then set_standing(batch, lease.worker, 'proven') end
  elseif #failed > 0 and is_shunned(batch, lease.worker) then -- it claimed these before, and cannot again
    reopen_failures(batch, failed, 'p')
    announce_work()
  elseif #failed > 0 and standing ~= 'proven' then
    local key = blamed_key(batch, lease.worker)
    local blamed = call('LLEN', key)
    if blamed == 0 then call('SADD', batch_key(batch, 'keys'), key) end
    if blamed < 2 * BLAME_LIMIT then blamed = call('RPUSH', key, unpack(failed)) end
    if not standing and (unfit or blamed >= SUSPECT_AFTER) then set_standing(batch, lease.worker, 'suspect') end
  end
  send_probes(batch)
end
