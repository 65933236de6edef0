-- The states of points. "Runs" are a flat, ascending list of offset, count, offset, count... within one page.

local HISTORY = 20 -- attempts kept for each point

-- `STATES` and `UNSTARTED` are made from the table in states.py. Redis undoes nothing, so check before writing.
local function check_change(from, to)
  if from ~= to and not STATES[from].becomes[to] then
    error('A ' .. STATES[from].name .. ' point cannot become ' .. (STATES[to] and STATES[to].name or to))
  end
end

local function page_states(batch, page)
  local states = call('GET', page_key(batch, page, 'states')) or ''
  local missing = math.min(PAGE, batch.total - page * PAGE) - #states
  if missing > 0 then
    local padding = string.rep('p', missing)
    call('APPEND', page_key(batch, page, 'states'), padding)
    states = states .. padding
  end
  return states
end

local function runs_size(runs)
  local size = 0
  for i = 2, #runs, 2 do size = size + runs[i] end
  return size
end

-- The only way in which points change state, so that the header's counts and the index of open pages follow.
-- `letters` are written from `offset` on, and `count` of them differ from what was there.
local function write_states(batch, page, offset, letters, count, from, to)
  check_change(from, to)
  call('SETRANGE', page_key(batch, page, 'states'), offset, letters)
  local fewer, more = STATES[from].counted, STATES[to].counted
  if fewer then batch[fewer] = batch[fewer] - count end
  if more then batch[more] = (batch[more] or 0) + count end
  if batch.feeds then note_change(batch, page, offset, #letters, from, to) end
  if to == 'p' then
    open_points(batch, page, offset, letters)
    batch.frontier = nil
  end
  batch.changed = true
end

local function set_states(batch, page, offset, count, from, to)
  write_states(batch, page, offset, string.rep(to, count), count, from, to)
end

-- Many runs are written at once, together with what lies between them.
local function set_runs(batch, page, runs, from, to)
  if #runs <= 8 then
    for i = 1, #runs, 2 do set_states(batch, page, runs[i], runs[i + 1], from, to) end
    return
  end
  local first, parts, reached = runs[1], {}, runs[1]
  local old = call('GETRANGE', page_key(batch, page, 'states'), first, runs[#runs - 1])
  for i = 1, #runs, 2 do
    parts[i], parts[i + 1] = string.sub(old, reached - first + 1, runs[i] - first), string.rep(to, runs[i + 1])
    reached = runs[i] + runs[i + 1]
  end
  write_states(batch, page, first, table.concat(parts), runs_size(runs), from, to)
end

-- The first `count` points of `runs`, and the others.
local function split_runs(runs, count)
  local head, tail = {}, {}
  for i = 1, #runs, 2 do
    local taken = math.min(count, runs[i + 1])
    if taken > 0 then
      head[#head + 1] = runs[i]
      head[#head + 1] = taken
    end
    if taken < runs[i + 1] then
      tail[#tail + 1] = runs[i] + taken
      tail[#tail + 1] = runs[i + 1] - taken
    end
    count = count - taken
  end
  return head, tail
end

-- The first pending points of a page: at most `limit`, in at most 256 runs.
local function pending_runs(states, limit)
  local runs, at = {}, 1
  while limit > 0 and #runs < 512 do
    local start = string.find(states, 'p', at, true)
    if not start then break end
    local count = math.min(limit, select(2, string.find(states, '^p+', start)) - start + 1)
    runs[#runs + 1] = start - 1
    runs[#runs + 1] = count
    limit, at = limit - count, start + count
  end
  return runs
end

-- The same for a stored page, which the caller must then take. Reading all of it costs as much as the rest of a claim.
local function first_pending(batch, page, limit)
  local offset, runs = (batch.frontier or -1) - page * PAGE, nil
  if offset >= 0 and offset < PAGE then
    local states = call('GETRANGE', page_key(batch, page, 'states'), offset, offset + limit - 1)
    runs = #states == limit and not string.find(states, '[^p]') and {offset, limit}
  end
  runs = runs or pending_runs(page_states(batch, page), limit)
  if #runs > 0 then batch.frontier = page * PAGE + runs[#runs - 1] + runs[#runs] end
  return runs
end

local function load_tries(batch, page, offset)
  return unpacked(call('HGET', page_key(batch, page, 'tries'), offset)) or {n = 0}
end

-- Gives points a full set of retries again. Their history stays.
local function forgive_tries(batch, page, offsets)
  local key = page_key(batch, page, 'tries')
  for first = 1, #offsets, 1000 do
    local forgiven = {}
    for i, tries in ipairs(call('HMGET', key, unpack(offsets, first, math.min(first + 999, #offsets)))) do
      if tries then
        local count = unpacked(tries).n
        forgiven[#forgiven + 1] = offsets[first + i - 1]
        forgiven[#forgiven + 1] = pack({n = count, since = count})
      end
    end
    if #forgiven > 0 then call('HSET', key, unpack(forgiven)) end
  end
end

local function forget_attempts(batch, page, offset, first, last)
  local names = {}
  for number = first, last do names[#names + 1] = string.format('%d:%d', offset, number) end
  call('HDEL', page_key(batch, page, 'history'), unpack(names))
  call('HDEL', page_key(batch, page, 'logs'), unpack(names))
end

local function record_attempt(batch, page, offset, tries, attempt, log)
  call('HSET', page_key(batch, page, 'tries'), offset, pack(tries))
  call('HSET', page_key(batch, page, 'history'), offset .. ':' .. tries.n, attempt)
  if log and #log > 0 then call('HSET', page_key(batch, page, 'logs'), offset .. ':' .. tries.n, log) end
  local oldest = tries.n - HISTORY
  for _, vote in ipairs(tries.votes or {}) do
    if vote[1] == oldest then return end -- later replicas are still to be compared with it
  end
  if oldest > 0 then forget_attempts(batch, page, offset, oldest, oldest) end
end

-- Notes when waiting points are due. conditions.py explains `conditions`.
local function defer(batch, page, runs, conditions, delay)
  local item = {page = page, runs = runs, conditions = conditions, code = batch.code, replicas = batch.replicas}
  call('ZADD', batch_key(batch, 'later'), now + (delay or 0), pack(item))
end

local function forget_curve(batch, page, offset)
  local head = unpacked(call('HGET', page_key(batch, page, 'curves'), offset))
  if not head then return end
  for piece = 1, head[1] do call('HDEL', page_key(batch, page, 'pieces'), offset .. ':' .. piece) end
  call('HDEL', page_key(batch, page, 'curves'), offset)
  if call('HDEL', batch_key(batch, 'trials'), page * PAGE + offset) == 1 then
    call('ZADD', batch_key(batch, 'judged'), now, page * PAGE + offset)
  end
end

local function count_bytes(batch, in_redis, in_home)
  in_redis, in_home = (batch.bytes_in_redis or 0) + in_redis, (batch.bytes_in_home or 0) + in_home
  batch.bytes_in_redis, batch.bytes_in_home = in_redis > 0 and in_redis or nil, in_home > 0 and in_home or nil
end

local function drop_blob(batch, name)
  call('SREM', batch_key(batch, 'blobs'), name)
  call('SREM', P .. 'blob:' .. name .. ':holders', batch.id)
  if call('EXISTS', P .. 'blob:' .. name .. ':holders') == 0 then call('UNLINK', P .. 'blob:' .. name) end
end

local function drop_page(batch, page)
  for _, part in ipairs({'states', 'owners', 'blocks', 'refs', 'columns', 'tries', 'history', 'logs', 'curves', 'pieces'}) do
    call('UNLINK', page_key(batch, page, part))
  end
  call('HDEL', batch_key(batch, 'versions'), page)
  call('ZREM', batch_key(batch, 'open'), page)
end
