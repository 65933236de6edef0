-- What the stages that draw on a batch are told when its points settle or reopen, and the holds that delay that.
-- The rule: a point is pending, running, done or failed only while all that it draws on is done. So only `review` lets
-- a point run, and a client withdraws the points downstream, under a hold, before it reopens one.

local REVIEWS, LAST_REVIEWS, HOLDS = P .. 'reviews', P .. 'reviews:last', P .. 'holds'
local changed_spans = {} -- by batch and then by page: the first index that this call has changed, and the one after the last

-- Has the blocked and stranded points from `first` to before `stop` looked at again.
local function queue_review(batch, first, stop)
  call('RPUSH', REVIEWS, pack({batch = batch.id, first = first, stop = stop}))
end

local function note_span(batch, page, first, stop)
  changed_spans[batch.id] = changed_spans[batch.id] or {}
  local known = changed_spans[batch.id][page] or {first, stop}
  changed_spans[batch.id][page] = {math.min(known[1], first), math.max(known[2], stop)}
end

local function note_change(batch, page, offset, count, from, to)
  if STATES[from].settled then batch.reopened = (batch.reopened or 0) + 1 end
  if STATES[from].settled or STATES[to].settled then
    note_span(batch, page, page * PAGE + offset, page * PAGE + offset + count)
  end
end

local function tell_downstream(batch)
  for _, span in pairs(changed_spans[batch.id] or {}) do
    for id in pairs(batch.feeds) do
      call('RPUSH', REVIEWS, pack({batch = id, upstream = batch.id, first = span[1], stop = span[2]}))
    end
  end
  changed_spans[batch.id] = nil
end

-- Whether a hold, which is a token and its seconds, has stood ever since it was taken. If so, it is renewed.
local function keep_hold(hold)
  if not hold or not call('ZSCORE', HOLDS, hold[1]) then return false end
  call('ZADD', HOLDS, now + hold[2], hold[1])
  return true
end
