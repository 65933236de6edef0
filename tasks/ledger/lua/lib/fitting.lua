-- Which points of a varied batch a worker takes: the largest that fit, so that narrow ones fill the gaps.

local MOST_STEPS = 24 -- of one search
local INDEXED_AT_ONCE = PAGE / 4
local ANY = string.rep('\255', 40) -- sorts after whatever may follow in an entry

local function in_all(size, resource)
  return size[resource] * (size.ranks or 1)
end

local function suits(batch, size, room)
  return fits(size, room) and has_time(args, batch, size)
end

-- The bound below which the next entry that may suit lies. It skips all that would fail for the same reason.
local function skip(entry, size, room)
  local function capped(bytes, format, most)
    return '(' .. string.sub(entry, 1, bytes) .. struct.pack(format, math.max(0, most)) .. ANY
  end
  local most = room_in_all(room)
  if size.gpus > most.gpus + 1e-9 then return capped(0, '>d', most.gpus + 1e-9) end
  if in_all(size, 'cores') > most.cores then return capped(8, '>I4', most.cores) end
  if not fits({cores = size.cores, ranks = size.ranks, gpus = size.gpus, memory = 0}, room) then
    return '(' .. string.sub(entry, 1, 16)
  end
  if in_all(size, 'memory') > math.max(0, most.memory) then
    return capped(16, '>d', math.floor(most.memory / (size.ranks or 1)))
  end
  if not fits(size, room) then return '(' .. string.sub(entry, 1, 24) end
  if size.time_limit then return capped(24, '>d', args.seconds_left) end
  return '(' .. string.sub(entry, 1, SIZE_BYTES)
end

-- The first `count` pending points that an entry stands for: their page and runs. Also the entry for those after them.
local function points_of(batch, entry, count)
  local index, label = LAST_INDEX - struct.unpack('>I4', entry, SIZE_BYTES + 1), string.sub(entry, -2)
  local page, runs = math.floor(index / PAGE), {}
  local labels, states = page_labels(batch, page), page_states(batch, page)
  local at = string.find(labels, label, 2 * (index % PAGE) + 1, true)
  while at do
    local offset = (at - 1) / 2
    if string.sub(states, offset + 1, offset + 1) == 'p' then
      if count == 0 or #runs >= 512 then
        return page, runs, size_entry(string.sub(entry, 1, SIZE_BYTES), page * PAGE + offset, label)
      elseif #runs > 0 and runs[#runs - 1] + runs[#runs] == offset then
        runs[#runs] = runs[#runs] + 1
      else
        runs[#runs + 1] = offset
        runs[#runs + 1] = 1
      end
      count = count - 1
    end
    at = string.find(labels, label, at + 2, true)
  end
  return page, runs
end

-- The entry of the largest size that suits, and that size. A search that runs out of steps makes do with any.
local function largest(batch, room)
  local key, bound = batch_key(batch, 'fitting'), '+'
  for _ = 1, MOST_STEPS do
    local entry = call('ZREVRANGEBYLEX', key, bound, '-', 'LIMIT', 0, 1)[1]
    if not entry then return end
    local size = decode_size(entry)
    if suits(batch, size, room) then return entry, size end
    bound = skip(entry, size, room)
  end
  for _, entry in ipairs({call('ZRANGE', key, 0, 0)[1], unpack(call('ZRANDMEMBER', key, MOST_STEPS))}) do
    local size = decode_size(entry)
    if suits(batch, size, room) then return entry, size end
  end
  hold_back(args.beat_seconds)
end

-- The workers of a pilot of several nodes wait for room together.
local function crew()
  return args.total.nodes and unpacked(call('GET', P .. 'worker:' .. args.worker)).pilot or args.worker
end

-- Whether there will be room for `wide` when one of the points here ends, even if the worker takes `narrow` now.
local function makes_way(batch, wide, narrow)
  local spans, leases = args.total.nodes and not fits(wide, args.total.nodes[1]), batch_key(batch, 'leases')
  local free, own = spans and room_in_all(args.free) or args.free, crew()
  local tokens = spans and call('SRANDMEMBER', leases, 256) or call('SINTER', P .. 'worker:' .. args.worker .. ':leases', leases)
  for i = 1, math.min(#tokens, 256) do
    local lease = load_lease(tokens[i])
    local enough = lease.crew == own
    for _, resource in ipairs(enough and {'cores', 'memory', 'gpus'} or {}) do
      local left = math.max(0, free[resource] - (narrow and in_all(narrow, resource) or 0))
      enough = enough and in_all(wide, resource) <= in_all(lease.needs, resource) + left + 1e-9
    end
    if enough then return true end
  end
  return false
end

-- Whether this worker is to let room come free for `wide`. One crew at a time does, so that the others stay full.
local function reserves(batch, wide, narrow)
  local other = batch.reserver and batch.reserver.crew ~= crew() and now - batch.reserver.at < 3 * args.beat_seconds
  if other or makes_way(batch, wide, narrow) then return false end
  batch.reserver, batch.changed = {crew = crew(), at = now}, true
  return true
end

local function without_gpus(room)
  local rest = {cores = room.cores, memory = room.memory, gpus = 0, nodes = room.nodes and {}}
  for i, node in ipairs(room.nodes or {}) do rest.nodes[i] = without_gpus(node) end
  return rest
end

-- The fraction of a page's score in `open` is how far this has come in it.
local function index_more(batch)
  local found = call('ZPOPMIN', batch_key(batch, 'open'))
  if not found[1] then return end
  local page = tonumber(found[1])
  local states, first = page_states(batch, page), (tonumber(found[2]) - page) * PAGE
  local reached = first + INDEXED_AT_ONCE
  index_sizes(batch, page, first, string.sub(states, first + 1, reached))
  if reached < #states then call('ZADD', batch_key(batch, 'open'), page + reached / PAGE, page) end
  hold_back(0)
end

-- As `take`, and also the points' size. A worker that is to wait for room gets only the size that it waits for.
local function take_fitting(batch)
  if batch.reserver and batch.reserver.crew == crew() then batch.reserver, batch.changed = nil, true end
  if not may_start(batch) then return end
  if is_shunned(batch, args.worker) then return hold_back(args.beat_seconds) end
  local page, runs, conditions, wide = take_waiting(batch, 1)
  if page then return page, runs, conditions, wide end
  index_more(batch)
  local key, head = batch_key(batch, 'fitting'), nil
  local entry, size = largest(batch, args.free)
  if not wide then head, wide = largest(batch, args.total) end
  if wide and in_all(wide, 'gpus') > room_in_all(args.free).gpus + 1e-9 then -- cores need not idle for want of a GPU
    if size and size.gpus > 0 and reserves(batch, wide, size) then entry, size = largest(batch, without_gpus(args.free)) end
    head, wide = largest(batch, without_gpus(args.total))
  end
  if wide and not fits(wide, args.free) then
    if head and not select(2, points_of(batch, head, 1))[1] then -- they were cancelled
      call('ZREM', key, head)
      return hold_back(0)
    elseif reserves(batch, wide, size) then
      hold_back(args.beat_seconds)
      return nil, nil, nil, wide
    end
  end
  if not entry then return end
  local following
  page, runs, following = points_of(batch, entry, math.min(stack_size(batch), batch.replicas and 256 or 2048))
  call('ZREM', key, entry)
  if following then call('ZADD', key, 0, following) end
  if #runs == 0 then return hold_back(0) end
  set_runs(batch, page, runs, 'p', 'r')
  return page, runs, nil, size
end
