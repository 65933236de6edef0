-- Reviews: deciding, from the states of what they draw on, whether points stay blocked, may run or are stranded.
-- Nothing is counted, so a review may be repeated, and may cover more points than have changed.
--
-- An item of the queue names a stage as `batch`, and the numbers from `first` to before `stop`. They are
--   with `upstream`    indices of that batch, which have changed
--   with `reference`   positions in that reference's `users`
--   otherwise          indices of the stage itself

-- One bounded step. Returns whether more can be done at once.
local function review()
  if call('EXISTS', REVIEWS, LAST_REVIEWS) == 0 then return false end
  call('ZREMRANGEBYSCORE', HOLDS, '-inf', now) -- their clients are gone
  if call('EXISTS', HOLDS) == 1 then return false end

  local NUMBERS_A_PIECE, STRIDE = 262144, 256
  local BLOCKED, STRANDED, DONE = string.byte('bsd', 1, 3)
  local IS_SETTLED = {}
  for letter, state in pairs(STATES) do IS_SETTLED[string.byte(letter)] = state.settled end
  local byte, floor = string.byte, math.floor
  local left = 8000 -- about a microsecond each
  local pieces, pages = {}, {}

  local function number_at(reference, position)
    local own, piece = pieces[reference.blob], floor(position / NUMBERS_A_PIECE) + 1
    if not own then
      own = {}
      pieces[reference.blob] = own
    end
    if not own[piece] then own[piece], left = call('HGET', P .. 'blob:' .. reference.blob, piece), left - 500 end
    return (struct.unpack('<I4', own[piece], 4 * (position % NUMBERS_A_PIECE) + 1))
  end

  local function state_of(batch, index)
    local own, page = pages[batch], floor(index / PAGE)
    if not own then
      own = {}
      pages[batch] = own
    end
    if not own[page] then own[page], left = call('GET', page_key(batch, page, 'states')) or '', left - 20 end
    return byte(own[page], index % PAGE + 1)
  end

  -- A verdict on a source is 'p' (ready), 'b' (not yet), 's' (it has ended without a result), or 'partial'.
  local function point_verdict(upstream, index)
    local state = state_of(upstream, index)
    return state == DONE and 'p' or (upstream.stopped or IS_SETTLED[state]) and 's' or 'b'
  end

  -- Goes on from where the last look ended, and watches a member that holds the group back. Nil if it is cut short.
  local function group_verdict(batch, number, reference, upstream, group)
    local first, stop = number_at(reference, reference.bounds + group), number_at(reference, reference.bounds + group + 1)
    local name, reopened, is_long = number .. ':' .. group, upstream.reopened or 0, stop - first > STRIDE
    local reached = is_long and unpacked(call('HGET', batch_key(batch, 'reached'), name))
    local position, lacking, awaited = first, nil, nil -- members: the first without a result, and one that is unsettled
    if reached and reached[1] == reopened then position, lacking = reached[2], reached[3] end
    local least = position + STRIDE
    while position < stop and not awaited and (left > 0 or position < least) do
      local member = number_at(reference, reference.members + position)
      local own = point_verdict(upstream, member)
      if own == 's' then lacking = lacking or member end
      if own == 'b' then awaited = member else position = position + 1 end
      left = left - 1
    end
    if is_long then call('HSET', batch_key(batch, 'reached'), name, pack({reopened, position, lacking})) end
    if position < stop and not awaited then return nil end
    local watched = awaited or lacking
    if not watched then return 'p' end
    call('ZADD', batch_key(batch, 'watched:' .. number), watched, group .. ':' .. watched)
    left = left - 5
    return awaited and 'b' or batch.despite_failure and 'partial' or 's'
  end

  -- A point is stranded only once all its sources are settled, so that waiting for it waits for them.
  local WEIGHT = {p = 1, partial = 2, s = 3, b = 4}
  local function verdict_on(batch, index, groups)
    local worst = 'p'
    for number, reference in ipairs(batch.references) do
      local upstream, source, verdict = load_batch(reference.batch), number_at(reference, index), nil
      if reference.members then
        local name = source * #batch.references + number
        groups[name] = groups[name] or group_verdict(batch, number, reference, upstream, source)
        verdict = groups[name]
        if not verdict then return nil end
      else
        verdict = point_verdict(upstream, source)
      end
      if WEIGHT[verdict] > WEIGHT[worst] then worst = verdict end
      left = left - 1
    end
    return worst
  end

  -- A table is about to run without some rows. Only a user may now bring those back, since that withdraws it.
  local final = {}
  local function make_failures_final(batch)
    for _, reference in ipairs(batch.references or {}) do
      local upstream = load_batch(reference.batch)
      if not final[upstream] then
        final[upstream] = true
        local blamed = batch_key(upstream, 'blamed:')
        for _, key in ipairs(call('SMEMBERS', batch_key(upstream, 'keys'))) do
          if string.sub(key, 1, #blamed) == blamed then call('DEL', key) end
        end
        make_failures_final(upstream)
      end
    end
  end

  -- `moves` has offsets, by the two letters of the change and then by page.
  local function write(batch, moves)
    for change, by_page in pairs(moves) do
      for page, offsets in pairs(by_page) do
        if offsets.unordered then table.sort(offsets) end
        local runs, reached = {}, nil
        for _, offset in ipairs(offsets) do
          if offset == reached then
            runs[#runs] = runs[#runs] + 1
          else
            runs[#runs + 1] = offset
            runs[#runs + 1] = 1
          end
          reached = offset + 1
        end
        set_runs(batch, page, runs, string.sub(change, 1, 1), string.sub(change, 2))
        left = left - 30 - #runs
      end
    end
    pages[batch] = nil
    local was_settled = batch.settled
    if moves.bp or moves.sp then announce_work() end
    refresh(batch)
    if was_settled and batch.settled then outdate(batch) end
  end

  -- Returns where it has stopped.
  local function review_points(batch, item)
    local reference = item.reference and batch.references[item.reference]
    local position, moves, groups, postponed = item.first, {}, {}, false
    repeat
      local index = reference and number_at(reference, reference.users + position) or position
      local state = state_of(batch, index)
      if state == BLOCKED or state == STRANDED then
        local from, to = state == BLOCKED and 'b' or 's', verdict_on(batch, index, groups)
        if not to then break end
        if to == 'partial' then -- only once no other review is left, since one may bring a stranded row back
          if item.last then make_failures_final(batch) else postponed = true end
          to = item.last and 'p' or 'b'
        end
        if to ~= from then
          local change, page = from .. to, floor(index / PAGE)
          moves[change] = moves[change] or {}
          local offsets = moves[change][page] or {}
          if (offsets[#offsets] or -1) > index % PAGE then offsets.unordered = true end
          offsets[#offsets + 1], moves[change][page] = index % PAGE, offsets
        end
      end
      position, left = position + 1, left - 0.5
    until position >= item.stop or left <= 0
    if postponed then
      local again = {batch = batch.id, reference = item.reference, first = item.first, stop = position, last = true}
      call('RPUSH', LAST_REVIEWS, pack(again))
    end
    if next(moves) then write(batch, moves) end
    return position
  end

  local function queue_users(batch, number, first_source, stop_source)
    local reference = batch.references[number]
    if first_source >= reference.sources then return end
    local first = number_at(reference, reference.starts + first_source)
    local stop = number_at(reference, reference.starts + math.min(stop_source, reference.sources))
    if first < stop then call('LPUSH', REVIEWS, pack({batch = batch.id, reference = number, first = first, stop = stop})) end
    left = left - 5
  end

  -- Returns whether it has found all the points that draw on those of the item.
  local function find_users(batch, item)
    local is_whole = true
    for number, reference in ipairs(batch.references) do
      if reference.batch == item.upstream and reference.members then
        local key = batch_key(batch, 'watched:' .. number)
        local watches = call('ZRANGEBYSCORE', key, item.first, item.stop - 1, 'LIMIT', 0, STRIDE)
        for _, watch in ipairs(watches) do
          local group = tonumber(string.match(watch, '^%d+'))
          queue_users(batch, number, group, group + 1)
        end
        if #watches > 0 then call('ZREM', key, unpack(watches)) end
        is_whole = is_whole and #watches < STRIDE
      elseif reference.batch == item.upstream then
        queue_users(batch, number, item.first, item.stop)
      end
    end
    return is_whole
  end

  while left > 0 do
    local item = unpacked(call('LPOP', REVIEWS) or call('LPOP', LAST_REVIEWS))
    if not item then return false end
    local batch = live_batch(item.batch)
    left = left - 10
    if batch and not batch.stopped and (batch.blocked or 0) + batch.cancelled > 0 then
      if not item.upstream then
        item.first = review_points(batch, item)
        if item.first < item.stop then call('LPUSH', item.last and LAST_REVIEWS or REVIEWS, pack(item)) end
      elseif not find_users(batch, item) then
        call('RPUSH', REVIEWS, pack(item))
      end
    end
  end
  return true
end
