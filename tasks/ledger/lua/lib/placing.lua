-- Which points of one batch a worker may take. `args` describes the worker, as for claim.

local STACK_SECONDS, SHORT_POINT_SECONDS = 0.8, 0.06
local HOST_PATIENCE_SECONDS = 60
local look_again -- seconds until work that is held back now may be taken

local function hold_back(seconds)
  look_again = math.min(look_again or seconds, seconds)
end

-- How many ranks of a shape there is room for, as in shapes.py. A room has cores, memory, gpus and perhaps nodes.
local function places(shape, room)
  local count = 0
  if room.nodes then
    for _, node in ipairs(room.nodes) do count = count + places(shape, node) end
    return count
  end
  count = math.floor(room.cores / shape.cores)
  if shape.memory > 0 then count = math.min(count, math.floor(room.memory / shape.memory)) end
  if shape.gpus > 0 and shape.gpus < 1 and room.gpus >= 1 then
    count = math.min(count, math.floor(room.gpus) * math.floor(1 / shape.gpus + 1e-9))
  elseif shape.gpus > 0 then
    count = math.min(count, math.floor(room.gpus / shape.gpus + 1e-9))
  end
  return math.max(0, count)
end

-- The most that one point can have of each resource.
local function room_in_all(room)
  if not room.nodes then return room end
  local sum = {cores = 0, memory = 0, gpus = 0}
  for _, node in ipairs(room.nodes) do
    for resource, amount in pairs(sum) do sum[resource] = amount + math.max(0, node[resource]) end
  end
  return sum
end

local function fits(shape, room)
  local ranks, here = shape.ranks or 1, places(shape, room.nodes and room.nodes[1] or room)
  if here >= ranks or here == 0 or not room.nodes then return here >= ranks end
  -- A point starts on its worker's own node, the first, and spans others only if none could hold it.
  for _, node in ipairs(args.total.nodes or room.nodes) do
    if places(shape, node) >= ranks then return false end
  end
  return places(shape, room) >= ranks
end

local function serves(worker, shape)
  return shape.python == worker.python and (not worker.queues or contains(worker.queues, shape.queue))
end

-- `size` is that of a varied batch's point.
local function has_time(worker, batch, size)
  if not worker.seconds_left or batch.resumable or (batch.varied and not size) then return true end
  -- A new pilot has all the time that any will have, so it need only fit the usual point.
  return ((size or batch).time_limit or (worker.fresh and batch.mean) or batch.longest or 0) <= worker.seconds_left
end

local faster
local function faster_workers()
  if faster then return faster end
  faster = {}
  for _, id in ipairs(call('ZREVRANGEBYSCORE', P .. 'fastest', '+inf', '(' .. args.speed * 1.01, 'LIMIT', 0, 64)) do
    if tonumber(call('ZSCORE', P .. 'workers', id)) > now and call('HEXISTS', P .. 'aside', id) == 0 then
      local worker = unpacked(call('GET', P .. 'worker:' .. id))
      worker.seconds_left = worker.deadline and worker.deadline - now
      faster[#faster + 1] = worker
    end
  end
  return faster
end

-- How many of the batch's points another worker can run at once.
local function slots_for(worker, batch)
  if not serves(worker, batch.shape) or not has_time(worker, batch) or is_shunned(batch, worker.id)
    or (worker.only and not contains(worker.only, batch.id)) then
    return 0
  end
  return math.min(worker.slots, math.floor(places(batch.shape, worker.total) / (batch.shape.ranks or 1)))
end

-- Whether faster slots will finish all that is left before this worker could finish one point. Those count that are
-- at work on the batch, and for a short while those that are free: one that does not come for it may never do so.
local comparisons = 1000 -- that this call may still make
local function is_too_slow(batch)
  local left, working, free = pending(batch), 0, 0
  local top = faster_workers()[1]
  if not top or left > top.speed / args.speed * call('HGET', P .. 'meta', 'slots') then return false end
  comparisons = comparisons - #faster_workers()
  if comparisons < 0 then return false end
  local patient = not batch.left or now - batch.left.at < 2 * args.beat_seconds
  for _, worker in ipairs(faster_workers()) do
    local slots, leases = slots_for(worker, batch), P .. 'worker:' .. worker.id .. ':leases'
    local points = math.floor(worker.speed / args.speed + 1e-9)
    working = working + (points - 1) * math.min(slots, call('SINTERCARD', 2, leases, batch_key(batch, 'leases')))
    local unused = patient and slots - call('SCARD', leases) or 0
    if unused > 0 then
      free = free + points * unused
      if call('ZREM', P .. 'idle', worker.id) == 1 then call('PUBLISH', P .. 'wake:' .. worker.id, '') end
    end
    if left <= working + free then
      if left > working and not batch.left then batch.left, batch.changed = {at = now, speed = args.speed}, true end
      return true
    end
  end
  return false
end

local function stack_size(batch)
  local size = batch.stack
  if not size then
    if not batch.mean or batch.mean > SHORT_POINT_SECONDS then return 1 end
    local slots = math.max(1, tonumber(call('HGET', P .. 'meta', 'slots') or 1))
    -- Stacks shrink towards the end, so that the slots finish together, but not below what a message costs.
    local part = math.max(pending(batch) / (2 * slots), 0.03 / batch.mean)
    size = math.min(STACK_SECONDS / batch.mean, part, 16 * batch.measured)
  end
  local share = load_share(batch.owner)
  if share.cap then size = math.min(size, share.cap - share.running) end
  return math.max(1, math.floor(math.min(size, batch.cap or PAGE)))
end

-- What was found out under another code or other options must not hold a point back.
local function drop_outdated(batch, item, shape)
  local conditions, recoded = item.conditions, item.code and item.code ~= batch.code
  if recoded then conditions.need = nil end
  if recoded or (conditions.memory or 0) <= shape.memory then conditions.memory = nil end
  if item.replicas and (recoded or not batch.replicas) then
    conditions.avoid, conditions.hosts, conditions.machine = nil, nil, nil
  end
end

local function grown(shape, conditions)
  return {cores = shape.cores, memory = conditions.memory or shape.memory, gpus = shape.gpus, ranks = shape.ranks}
end

-- Apart from room.
local function meets(conditions, due)
  if contains(conditions.avoid, args.worker) then return false end
  if conditions.machine and conditions.machine ~= args.machine then return false end
  if conditions.need and args.seconds_left and conditions.need > args.seconds_left then return false end
  if conditions.probe == args.worker and can_witness(conditions.witness) then return false end
  if contains(conditions.hosts, args.host) then
    for _, id in ipairs(call('ZRANDMEMBER', P .. 'workers', 16)) do
      local other = unpacked(call('GET', P .. 'worker:' .. id))
      local usable = not contains(conditions.hosts, other.host) and (conditions.machine or other.machine) == other.machine
      if usable and call('HEXISTS', P .. 'aside', id) == 0 and now - due < HOST_PATIENCE_SECONDS then return false end
    end
  end
  return true
end

-- Gives an item's first point an item of its own, since the others may have other sizes by now. Returns that, packed.
local function single_out(key, packed, item, due)
  local first, rest = split_runs(item.runs, 1)
  if #rest == 0 then return packed end
  call('ZREM', key, packed)
  item.runs = rest
  call('ZADD', key, due, pack(item))
  item.runs = first
  packed = pack(item)
  call('ZADD', key, due, packed)
  hold_back(0)
  return packed
end

-- Of a varied batch it also returns the point's size; or if it takes none, that of one that only lacks free room.
local function take_waiting(batch, size)
  local key, wide = batch_key(batch, 'later'), nil
  local items = call('ZRANGE', key, 0, 31, 'WITHSCORES')
  for i = 1, #items, 2 do
    local item, due = unpacked(items[i]), tonumber(items[i + 1])
    if due > now then
      hold_back(due - now)
      break
    end
    local own, gone
    if batch.varied then
      items[i], own = single_out(key, items[i], item, due), size_of(batch, item.page, item.runs[1])
      gone = call('GETRANGE', page_key(batch, item.page, 'states'), item.runs[1], item.runs[1]) ~= 'w'
    end
    drop_outdated(batch, item, own or batch.shape)
    local needs = grown(own or batch.shape, item.conditions)
    local suited = meets(item.conditions, item.due or due) and has_time(args, batch, own)
    if gone or (suited and fits(needs, args.free)) then
      call('ZREM', key, items[i])
      local waiting = {}
      for j = 1, #item.runs, 2 do -- some may have been cancelled since, and their page dropped
        local first = item.runs[j]
        local states = call('GETRANGE', page_key(batch, item.page, 'states'), first, first + item.runs[j + 1] - 1)
        for start, run in string.gmatch(states, '()(w+)') do
          waiting[#waiting + 1] = first + start - 1
          waiting[#waiting + 1] = #run
        end
      end
      local runs, rest = split_runs(waiting, item.conditions.memory and 1 or size)
      if #rest > 0 then
        item.runs = rest
        call('ZADD', key, due, pack(item))
      end
      if #runs > 0 then
        set_runs(batch, item.page, runs, 'w', 'r')
        return item.page, runs, next(item.conditions) and item.conditions or nil, own
      end
      hold_back(0)
    else
      wide = wide or (suited and fits(needs, args.total) and needs or nil)
      hold_back(args.beat_seconds)
      if #items == 64 then -- what this worker cannot take must not hide what it can
        item.due = item.due or due
        call('ZREM', key, items[i])
        call('ZADD', key, now, pack(item))
      end
    end
  end
  return nil, nil, nil, wide
end

local function take_pending(batch, size)
  for _, page in ipairs(call('ZRANGE', batch_key(batch, 'open'), 0, 31)) do
    page = tonumber(page)
    if call('EXISTS', page_key(batch, page, 'tries')) == 1 then size = math.min(size, 2048) end
    local runs = first_pending(batch, page, size)
    if #runs > 0 then
      set_runs(batch, page, runs, 'p', 'r')
      return page, runs
    end
    call('ZREM', batch_key(batch, 'open'), page)
    hold_back(0)
  end
end

local function may_start(batch)
  local at_limit, seconds = is_at_limit(batch)
  if at_limit and seconds then hold_back(seconds) end
  return not at_limit
end

local function take(batch)
  if not has_time(args, batch) or not may_start(batch) then return end
  if is_shunned(batch, args.worker) then return hold_back(args.beat_seconds) end
  local size = stack_size(batch)
  local page, runs, conditions = take_waiting(batch, math.min(size, 256))
  if page then return page, runs, conditions end
  if call('EXISTS', batch_key(batch, 'open')) == 0 then return end
  if is_too_slow(batch) then return hold_back(args.beat_seconds) end
  return take_pending(batch, batch.replicas and math.min(size, 256) or size)
end
