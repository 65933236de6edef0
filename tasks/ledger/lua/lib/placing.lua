-- Which points of one batch a worker may take. `args` describes the worker, as for claim.

local STACK_SECONDS, SHORT_POINT_SECONDS = 0.4, 0.06
local HOST_PATIENCE_SECONDS = 60
local look_again -- seconds until work that is held back now may be taken

local function hold_back(seconds)
  look_again = math.min(look_again or seconds, seconds)
end

local function fits(shape, room)
  return shape.cores <= room.cores and shape.memory <= room.memory and shape.gpus <= room.gpus + 1e-9
end

local function has_time(batch)
  if not args.seconds_left or batch.resumable then return true end
  -- A new pilot has all the time that any will have, so it need only fit the usual point.
  return (batch.time_limit or (args.fresh and batch.mean) or batch.longest or 0) <= args.seconds_left
end

-- Whether faster slots will finish all that is left before this worker could finish one point.
local function is_too_slow(batch)
  if batch.running == 0 then return false end
  local speeds, ahead = call('HGETALL', P .. 'speeds'), 0
  for i = 1, #speeds, 2 do ahead = ahead + speeds[i + 1] * math.max(0, math.floor(speeds[i] / args.speed) - 1) end
  return pending(batch) <= ahead
end

local function stack_size(batch)
  local size = batch.stack
  if not size then
    if not batch.mean or batch.mean > SHORT_POINT_SECONDS then return 1 end
    local slots = math.max(1, tonumber(call('HGET', P .. 'meta', 'slots') or 1))
    -- Stacks shrink towards the end, so that the slots finish together, but not below what a message costs.
    local part = math.max(pending(batch) / (2 * slots), 0.01 / batch.mean)
    size = math.min(STACK_SECONDS / batch.mean, part, 16 * batch.measured)
  end
  local share = load_share(batch.owner)
  if share.cap then size = math.min(size, share.cap - share.running) end
  return math.max(1, math.floor(math.min(size, batch.cap or PAGE)))
end

local function meets(conditions, due)
  if contains(conditions.avoid, args.worker) then return false end
  if conditions.machine and conditions.machine ~= args.machine then return false end
  if conditions.memory and conditions.memory > args.free.memory then return false end
  if conditions.need and args.seconds_left and conditions.need > args.seconds_left then return false end
  if conditions.probe == args.worker and call('ZSCORE', P .. 'workers', conditions.witness) then return false end
  if contains(conditions.hosts, args.host) then
    for _, id in ipairs(call('ZRANDMEMBER', P .. 'workers', 16)) do
      local other = unpacked(call('GET', P .. 'worker:' .. id))
      local usable = not contains(conditions.hosts, other.host) and (conditions.machine or other.machine) == other.machine
      if usable and call('HEXISTS', P .. 'aside', id) == 0 and now - due < HOST_PATIENCE_SECONDS then return false end
    end
  end
  return true
end

local function take_waiting(batch, size)
  local key = batch_key(batch, 'later')
  local items = call('ZRANGE', key, 0, 31, 'WITHSCORES')
  for i = 1, #items, 2 do
    local item, due = unpacked(items[i]), tonumber(items[i + 1])
    if due > now then return hold_back(due - now) end
    if meets(item.conditions, item.due or due) then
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
        return item.page, runs, next(item.conditions) and item.conditions or nil
      end
      hold_back(0)
    else
      hold_back(args.beat_seconds)
      if #items == 64 then -- what this worker cannot take must not hide what it can
        item.due = item.due or due
        call('ZREM', key, items[i])
        call('ZADD', key, now, pack(item))
      end
    end
  end
end

local function take_pending(batch, size)
  for _, page in ipairs(call('ZRANGE', batch_key(batch, 'open'), 0, 31)) do
    page = tonumber(page)
    if call('EXISTS', page_key(batch, page, 'tries')) == 1 then size = math.min(size, 2048) end
    local runs = pending_runs(page_states(batch, page), size)
    if #runs > 0 then
      set_runs(batch, page, runs, 'p', 'r')
      return page, runs
    end
    call('ZREM', batch_key(batch, 'open'), page)
    hold_back(0)
  end
end

local function take(batch)
  if not has_time(batch) then return end
  if is_shunned(batch, args.worker) or is_too_slow(batch) then return hold_back(args.beat_seconds) end
  local size = stack_size(batch)
  local page, runs, conditions = take_waiting(batch, math.min(size, 256))
  if page then return page, runs, conditions end
  return take_pending(batch, batch.replicas and math.min(size, 256) or size)
end
